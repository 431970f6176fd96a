/* A boot sector that enters 64-bit mode with AVX-512 on, calls the program that the emulator has put at 1 MiB, and
 * prints its result on the debug port. */
	.code16
	cli
	xor %ax, %ax
	mov %ax, %ds
	mov %ax, %es

	/* Page tables at 0x1000 to 0x3fff, which map the first 2 MiB onto themselves */
	mov $0x1000, %di
	mov $0x1800, %cx
	rep stosw
	movw $0x2003, 0x1000
	movw $0x3003, 0x2000
	movw $0x83, 0x3000
	mov $0x1000, %eax
	mov %eax, %cr3

	mov $0x40620, %eax /* long addresses, SSE and XSAVE */
	mov %eax, %cr4
	mov $0xc0000080, %ecx
	rdmsr
	or $0x100, %ax /* long mode */
	wrmsr
	lgdt table_pointer
	mov $0x80000013, %eax /* paging and protection */
	mov %eax, %cr0
	ljmp $8, $wide

	.code64
wide:	mov $0x90000, %esp
	xor %ecx, %ecx
	xor %edx, %edx
	mov $0xe7, %eax /* the registers of x87, SSE, AVX and AVX-512 */
	xsetbv
	mov $0x100000, %eax
	call *%rax
	mov %eax, %ebx
	mov $result, %esi
	mov $7, %ecx
	mov $0xe9, %dx
	rep outsb
	lea '0'(%rbx), %eax
	out %al, %dx
	mov $shutdown, %esi
	mov $8, %ecx
	mov $0x8900, %dx
	rep outsb
	hlt

result:	.ascii "result "
shutdown: .ascii "Shutdown"
table:	.quad 0, 0x00209a0000000000 /* one 64-bit code segment */
table_pointer:
	.word 15
	.long table
	.org 510
	.word 0xaa55
