/* Buffers and their contents. */

static uint8_t *map_memory(size_t length)
{
	void *at = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return at == MAP_FAILED ? NULL : at;
}

/* Leaves this series of words in the blocks that malloc will hand out next. */
static void fill_heap(uint32_t first, uint32_t step)
{
	static void *volatile blocks[1024];
	int count = 0;

	for (size_t size = 24; size <= 1032; size += 16)
		for (int i = 0; i < (size < 1024 ? 8 : 512); i++) {
			volatile uint32_t *block = blocks[count++] = malloc(size < 1024 ? size : 1024);

			for (size_t word = 0; word < size / 4 && word < 256; word++)
				block[word] = first + step * word;
		}
	for (int i = 0; i < count - 1; i++) /* the last keeps the rest from going back to the system */
		free(blocks[i]);
}

enum { INVERTED = 1 << 30 };

/* Every message is a slice of this pattern, which has no 0, no blank and no guard byte. */
static uint8_t pattern(uint32_t at)
{
	uint32_t a = at % INVERTED % 1021, b = 1021 + at % INVERTED % 1031;
	uint8_t byte = (a * a * a * 2654435761u ^ b * b * b * 2654435761u) >> 24;

	return (byte && byte != 0xee && byte != 0xa5 ? byte : byte ^ 0x3c) ^ -(at / INVERTED);
}

static void put_pattern(uint8_t *at, size_t length, uint32_t start)
{
	while (length--)
		at[length] = pattern(start + length);
}

static bool has_pattern(const volatile uint8_t *at, long length, uint32_t start)
{
	while (length-- && at[length] == pattern(start + length))
		;
	return length < 0;
}

static bool has_only(const volatile uint8_t *at, long length, uint8_t byte)
{
	while (length-- && at[length] == byte)
		;
	return length < 0;
}

/* Blank bytes, with guard bytes on both sides. */
static void new_buffer(uint8_t *at, size_t length)
{
	memset(at - 64, 0xa5, length + 128);
	memset(at, 0xee, length);
}

static void new_message(uint8_t *at, size_t length, uint32_t start)
{
	new_buffer(at, length);
	put_pattern(at, length, start);
}

static bool has_guards(const uint8_t *at, size_t length)
{
	return has_only(at - 64, 64, 0xa5) && has_only(at + length, 64, 0xa5);
}

static void invert(uint8_t *at, size_t length)
{
	while (length--)
		at[length] ^= 0xff;
}

static void put_word(uint8_t *at, uint64_t value)
{
	memcpy(at, &(uint64_t){ htole64(value) }, 8);
}

static uint64_t word_at(const uint8_t *at)
{
	return le64toh(*(uint64_t *)memcpy(&(uint64_t){ 0 }, at, 8));
}

static int await_change(const uint8_t *at, size_t length, const char *before, double seconds)
{
	for (double end = seconds_now() + seconds; !memcmp(at, before, length);)
		if (seconds_now() > end)
			return 0;
	return 1;
}
