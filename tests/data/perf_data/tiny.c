/* The program in frame-pointers.perf.data.gz and stack-copies.perf.data.gz. See README.md. */

static volatile unsigned long counter;

void spin(unsigned long iteration_count) {
  for (unsigned long index = 0; index < iteration_count; index++) counter += index;
}

void recurse(int depth) {
  if (depth > 0) recurse(depth - 1);
  else spin(20000000);
}

void heavy(void) { spin(60000000); }

void light(void) { spin(20000000); }

int main(void) {
  heavy();
  light();
  recurse(3);
  return 0;
}

/* Replaces the C library's entry point, so that the recordings need no other binary. */
__asm__(".text\n"
        ".globl _start\n"
        ".type _start, @function\n"
        "_start:\n"
        "  .cfi_startproc\n"
        "  .cfi_undefined rip\n"
        "  xor %ebp, %ebp\n"
        "  call main\n"
        "  mov %eax, %edi\n"
        "  mov $60, %eax\n" /* SYS_exit */
        "  syscall\n"
        "  .cfi_endproc\n"
        ".size _start, . - _start\n");
