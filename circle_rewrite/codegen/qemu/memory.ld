/* Everything lies in one RAM, from ram_start to stack_top. The heap starts at `end`. */
ENTRY(start)
SECTIONS {
    .vectors 0 : { KEEP(*(.vectors)) }
    . = ram_start;
    .model : {
        model_start = .;
        model*.o(.text* .rodata*)
        model_end = .;
    }
    .text : { *(.text*) *(.probes) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) }
    end = ALIGN(16);
}
