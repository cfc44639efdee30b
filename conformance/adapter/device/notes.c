/* What the model saw that was wrong, or that it dropped. The runner takes it as evidence. */
#include "adapter.h"

#include <stdarg.h>
#include <stdio.h>

enum { KEPT = 256, MOST_TAKEN = 12 };

static struct note {
	pid_t group; /* 0: taken */
	char text[200];
} notes[KEPT];
static unsigned written;

/* Retries would say the same again and again. */
void note(struct context *context, const char *format, ...)
{
	struct note new = { .group = context->group };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(new.text, sizeof(new.text), format, arguments);
	va_end(arguments);
	if (context->memory >= 0 && memcmp(&new, &notes[(written - 1) % KEPT], sizeof(new)))
		notes[written++ % KEPT] = new;
}

/* Takes all those of one process group, or with 0 of any, and gives the last few as lines. */
size_t take_notes(pid_t group, char *text, size_t size)
{
	const struct note *last[MOST_TAKEN];
	unsigned count = 0;
	size_t used = 0;

	for (unsigned age = 1; age <= KEPT; age++) {
		struct note *it = &notes[(written - age) % KEPT];

		if (!it->group || (group && it->group != group))
			continue;
		it->group = 0;
		if (count < MOST_TAKEN)
			last[count++] = it;
	}
	while (count && used + sizeof(notes->text) < size)
		used += sprintf(text + used, "%s\n", last[--count]->text);
	return used;
}

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_exit(EXIT_FAILURE);
}
