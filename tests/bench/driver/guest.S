/*
 * A guest that even a KVM with no hardware behind it runs at full speed, since all its work is in
 * ring 3. It changes as many MiB as the 32-bit number in its initrd, writes to the serial port, and
 * powers off once it finds itself restored. The addresses are those of src/vmm/layout.h.
 */
#define GENERATION_ID 0xef000
#define PORT_SERIAL 0x3f8
#define PORT_SLEEP 0x600
#define SLEEP_COMMAND_OFF 0x34
#define CHANGES_START 0x1000000

#define XEN_ELFNOTE_PHYS32_ENTRY 18
#define START_INFO_MODULES 16
#define PAGE_SIZE 4096
#define PAGE_OPEN 0x67 /* present, writable, for ring 3, accessed and dirty */
#define PAGE_LARGE 0x80
#define CR0_PAGING 0x80000000
#define CR4_PAE 0x20
#define MSR_EFER 0xc0000080
#define EFER_LME 0x100
#define FLAGS_FIXED 0x2
#define KERNEL_CODE 0x08
#define USER_DATA 0x13
#define USER_CODE 0x1b
#define TASK 0x20

        .section .note.Xen, "a", @note
        .long 4, 4, XEN_ELFNOTE_PHYS32_ENTRY
        .asciz "Xen"
        .long _start

        .text
        .code32
        .globl _start
_start: mov     START_INFO_MODULES(%ebx), %esi
        mov     (%esi), %esi
        mov     (%esi), %esi
        lgdt    gdt_pointer
        mov     $TASK, %ax
        ltr     %ax
        mov     $CR4_PAE, %eax
        mov     %eax, %cr4
        mov     $top_table, %eax
        mov     %eax, %cr3
        mov     $MSR_EFER, %ecx
        mov     $EFER_LME, %eax
        xor     %edx, %edx
        wrmsr
        mov     %cr0, %eax
        or      $CR0_PAGING, %eax
        mov     %eax, %cr0
        ljmp    $KERNEL_CODE, $long_mode

        .code64
long_mode:
        mov     $user_frame, %esp
        iretq

user:   mov     GENERATION_ID, %ebx
        shl     $20, %esi
1:      sub     $PAGE_SIZE, %esi
        movl    $1, CHANGES_START(%rsi)
        jnz     1b
        mov     $PORT_SERIAL, %dx
        out     %al, %dx
2:      cmp     GENERATION_ID, %ebx
        je      2b
        mov     $PORT_SLEEP, %dx
        mov     $SLEEP_COMMAND_OFF, %al
        out     %al, %dx
3:      jmp     3b

        .data
        .balign PAGE_SIZE
top_table:
        .quad   middle_table + PAGE_OPEN
        .balign PAGE_SIZE
middle_table:
        .quad   large_pages + PAGE_OPEN
        .balign PAGE_SIZE
large_pages: /* the first GiB, one to one */
        .set    page, 0
        .rept   512
        .quad   page << 21 | PAGE_OPEN | PAGE_LARGE
        .set    page, page + 1
        .endr

gdt:    .quad   0, 0x00af9b000000ffff, 0x00cff3000000ffff, 0x00affb000000ffff
        .quad   0x0000891000000fff /* a page of zeros at 1 MiB, whose I/O map allows every port */
gdt_pointer:
        .word   gdt_pointer - gdt - 1
        .long   gdt

        .balign 8
user_frame:
        .quad   user, USER_CODE, FLAGS_FIXED, 0, USER_DATA

        .section .note.GNU-stack, "", @progbits
