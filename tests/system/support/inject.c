/*
 * Usage: inject PID NUMBER
 * Has a process make one system call, with zeros for arguments, as an exploit in it would.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SYSCALL_INSTRUCTION_SIZE = 2,
    ATTEMPTS = 1000,
    PAUSE_US = 10 * 1000,
};

/* It must be caught in a call of its own, whose instruction is then run again. */
static int stop_in_a_call(pid_t pid, struct user_regs_struct *registers)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (ptrace(PTRACE_SEIZE, pid, 0, 0) < 0 || ptrace(PTRACE_INTERRUPT, pid, 0, 0) < 0 ||
            waitpid(pid, NULL, __WALL) < 0 || ptrace(PTRACE_GETREGS, pid, 0, registers) < 0)
            return -1;
        if ((long long)registers->orig_rax >= 0)
            return 0;
        ptrace(PTRACE_DETACH, pid, 0, 0);
        usleep(PAUSE_US);
    }
    return -1;
}

int main(int argc, char **argv)
{
    pid_t pid = argc == 3 ? (pid_t)strtol(argv[1], NULL, 10) : 0;
    struct user_regs_struct registers;

    if (pid > 0 && stop_in_a_call(pid, &registers) == 0) {
        registers.rip -= SYSCALL_INSTRUCTION_SIZE;
        registers.rax = strtoull(argv[2], NULL, 10);
        registers.orig_rax = ~0ULL;
        registers.rdi = registers.rsi = registers.rdx = 0;
        if (ptrace(PTRACE_SETREGS, pid, 0, &registers) == 0 &&
            ptrace(PTRACE_DETACH, pid, 0, 0) == 0)
            return EXIT_SUCCESS;
    }
    perror("inject");
    return EXIT_FAILURE;
}
