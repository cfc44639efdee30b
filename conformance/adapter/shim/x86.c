/* Decodes the x86-64 moves that compilers make of util/mmio.h: Intel SDM volume 2, chapter 2. */
#include "shim.h"

#ifdef __x86_64__

enum { REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };

static greg_t *numbered(greg_t *registers, unsigned low, bool high)
{
	static const int names[] = { REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
				     REG_RSI, REG_RDI, REG_R8,	REG_R9,	 REG_R10, REG_R11,
				     REG_R12, REG_R13, REG_R14, REG_R15 };

	return &registers[names[(low & 7) | high << 3]];
}

static int32_t take_int32(const uint8_t **code)
{
	int32_t value;

	memcpy(&value, *code, sizeof(value));
	*code += sizeof(value);
	return value;
}

/* The address that a ModR/M byte and what follows it name. False if they name no such thing. */
static bool take_address(const uint8_t **code, unsigned rex, greg_t *registers, uintptr_t *address)
{
	unsigned mode = **code >> 6, base = *(*code)++ & 7;

	*address = 0;
	if (mode == 3 || (mode == 0 && base == 5)) /* a register, or relative to RIP */
		return false;
	if (base == 4) {
		unsigned sib = *(*code)++;

		if ((sib >> 3 & 7) != 4 || rex & REX_X)
			*address = (uintptr_t)*numbered(registers, sib >> 3, rex & REX_X) << (sib >> 6);
		base = sib & 7;
	}
	if (mode == 0 && base == 5)
		mode = 2;
	else
		*address += *numbered(registers, base, rex & REX_B);
	if (mode)
		*address += mode == 1 ? (int8_t)*(*code)++ : take_int32(code);
	return true;
}

bool decode_move(greg_t *registers, struct move *move)
{
	const uint8_t *start = (const uint8_t *)registers[REG_RIP], *code = start;
	unsigned rex = *code >> 4 == 4 ? *code++ : 0;
	bool movbe = code[0] == 0x0f && code[1] == 0x38 && code[2] == 0xf1;
	unsigned opcode = movbe ? 0x89 : *code;

	if (opcode != 0x89 && opcode != 0x8b && opcode != 0xc7)
		return false;
	code += movbe ? 3 : 1;
	move->direction = opcode == 0x8b ? LOAD : STORE;
	move->size = rex & REX_W ? 8 : 4;
	move->target = numbered(registers, *code >> 3, rex & REX_R);
	if (!take_address(&code, rex, registers, &move->address))
		return false;
	move->value = opcode == 0xc7 ? take_int32(&code) : *move->target;
	if (movbe)
		move->value = __builtin_bswap64(move->value) >> (64 - 8 * move->size);
	move->length = code - start;
	return true;
}

#else
#error "The models run on x86-64 only."
#endif
