/* Prints what the layer's decoder makes of a file of machine code. Register N holds N + 1 twice. */
#include "../../../conformance/adapter/shim/x86.c"

#include <stdio.h>

int main(void)
{
	static uint8_t code[1 << 16];
	uint8_t *end = code + fread(code, 1, sizeof(code), stdin);
	greg_t registers[NGREG] = { [REG_RIP] = (greg_t)code };
	struct move move;

	for (unsigned number = 0; number < 16; number++)
		*numbered(registers, number, number > 7) = (number + 1ll) << 33 | (number + 1);
	for (; registers[REG_RIP] < (greg_t)end; registers[REG_RIP] += move.length) {
		if (!decode_move(registers, &move))
			return 1;
		printf("%s %u %lu %lu\n", move.direction == LOAD ? "load" : "store", move.size,
		       move.address, move.value & (UINT64_MAX >> (64 - 8 * move.size)));
	}
	return 0;
}
