/* What the model saw that was wrong, or that it dropped. The runner takes it as evidence. */
#include "adapter.h"

#include <stdarg.h>
#include <stdio.h>

enum { KEPT = 256, MOST_OF_A_CONTEXT = 16 };

static struct {
	pid_t group; /* 0: taken */
	char text[200];
} notes[KEPT];
static unsigned written;

void note(struct context *context, const char *format, ...)
{
	va_list arguments;

	if (context->notes >= MOST_OF_A_CONTEXT || context->memory < 0)
		return;
	context->notes++;
	notes[written % KEPT].group = context->group;
	va_start(arguments, format);
	vsnprintf(notes[written++ % KEPT].text, sizeof(notes->text), format, arguments);
	va_end(arguments);
}

/* Those of one process group, or with 0 of all. */
size_t take_notes(pid_t group, char *text, size_t size)
{
	size_t used = 0;

	for (unsigned age = 0; age < KEPT && used + sizeof(notes->text) < size; age++) {
		unsigned place = (written + age) % KEPT;

		if (notes[place].group && (!group || notes[place].group == group)) {
			used += sprintf(text + used, "%s\n", notes[place].text);
			notes[place].group = 0;
		}
	}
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
