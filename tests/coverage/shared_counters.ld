/* Gathers gcc's counters on pages of their own. It needs -fdata-sections. */
SECTIONS
{
	.counters (NOLOAD) : ALIGN(4096) {
		HIDDEN(counters_begin = .);
		*(.bss.__gcov0.*)
		. = ALIGN(4096);
		HIDDEN(counters_end = .);
	}
}
INSERT BEFORE .bss;
