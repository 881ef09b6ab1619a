/* A workload with a leaf function, recursion, a variable-length array and a signal handler.
 * It uses no C library, so that its binary is small and needs no other file. */
#define NOINLINE __attribute__((noipa))

static volatile unsigned long sink;

static long call_kernel(long number, long first, long second, long third, long fourth) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third, x3 __asm__("x3") = fourth;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
}

NOINLINE void spin_in_leaf(void) {
    for (int index = 0; index < 20000000; index++) sink += index;
}

NOINLINE void call_leaf(void) {
    spin_in_leaf();
    sink++;
}

NOINLINE void recurse(int depth) {
    if (depth) recurse(depth - 1);
    else call_leaf();
    sink++;
}

NOINLINE void use_variable_array(int size) {
    volatile char buffer[size];
    buffer[0] = 1;
    call_leaf();
    sink += buffer[0];
}

NOINLINE void handle_signal(int number) {
    call_leaf();
    sink += number;
}

/* The same code as the kernel's signal trampoline, so that the recordings need no vDSO. */
void return_from_signal(void);
__asm__(".text; .globl return_from_signal; .type return_from_signal, %function;"
        "return_from_signal: nop; mov x8, #139; svc #0; .size return_from_signal, 12");

NOINLINE void raise_signal(void) {
    enum { KILL = 129, RT_SIGACTION = 134, GETPID = 172, SIGUSR1 = 10, SA_RESTORER = 1 << 26 };
    static long action[4];
    action[0] = (long)handle_signal;
    action[1] = SA_RESTORER;
    action[2] = (long)return_from_signal + 4;
    call_kernel(RT_SIGACTION, SIGUSR1, (long)action, 0, 8);
    call_kernel(KILL, call_kernel(GETPID, 0, 0, 0, 0), SIGUSR1, 0, 0);
}

NOINLINE int main(void) {
    recurse(2);
    use_variable_array(100);
    raise_signal();
    return 0;
}

__asm__(".globl _start; .type _start, %function; _start: .cfi_startproc; .cfi_undefined x30;"
        "mov x29, #0; bl main; mov x8, #94; svc #0; .cfi_endproc; .size _start, . - _start");
