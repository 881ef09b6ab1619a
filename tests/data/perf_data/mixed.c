/* A bit of everything that a reader of call chains must get right. */
#include <alloca.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
static volatile long sink;

static inline __attribute__((always_inline)) void count(long times) {
  for (long i = 0; i < times; i++) sink += i;
}

/* Uses about 15 ms of CPU time, however fast or busy the machine is. */
KEEP void spin(void) {
  struct timespec start, now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  do {
    count(20000);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 15000000);
}

KEEP void recurse(int depth) {
  if (depth) recurse(depth - 1); else spin();
  sink++;
}

KEEP void handler(int number) { spin(); sink += number; }
KEEP void interrupted(void) { signal(SIGUSR1, handler); raise(SIGUSR1); sink++; }

/* The compiler describes this frame by an expression. */
KEEP void realigned(int size) {
  volatile char aligned[64] __attribute__((aligned(64)));
  volatile char *more = alloca(size);
  more[0] = aligned[0] = 1;
  spin();
  sink += more[0] + aligned[0];
}

KEEP void large_frame(void) {
  volatile char room[20000];
  room[0] = 1;
  spin();
  sink += room[0];
}

KEEP void in_kernel(void) {
  static char buffer[1 << 16];
  int zeros = open("/dev/zero", O_RDONLY);
  for (int i = 0; i < 5000; i++) sink += read(zeros, buffer, sizeof buffer);
}

KEEP void in_vdso(void) {
  struct timespec now;
  for (int i = 0; i < 1000000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP void *in_thread(void *unused) { spin(); return unused; }
KEEP void in_child(void) { spin(); sink++; }
KEEP void after_exec(void) { spin(); sink++; }
KEEP __attribute__((noreturn)) void leave(void) { spin(); _exit(0); }
KEEP void ends_in_a_call(void) { leave(); }
KEEP void never_called(void) { sink++; }

int main(int argc, char **argv) {
  if (argc > 1) {
    do after_exec(); while (!strcmp(argv[1], "forever"));
    return 0;
  }
  pthread_t thread;
  pthread_create(&thread, NULL, in_thread, NULL);
  pthread_join(thread, NULL);
  if (fork() == 0) {
    in_child();
    execl(argv[0], argv[0], "again", NULL);
  }
  wait(NULL);
  recurse(40);
  interrupted();
  realigned(argc * 100);
  large_frame();
  in_kernel();
  in_vdso();
  ends_in_a_call();
}
