/* What passes between the preloaded layer and the adapter. Both files lie in the model's folder. */
#ifndef ADAPTER_PROTOCOL_H
#define ADAPTER_PROTOCOL_H

#include <stdint.h>

#define FOLDER_VARIABLE "RDMA_CONFORMANCE_MODEL_FOLDER"
/* A socket for each context. It takes uverbs commands; the first brings /proc/self/mem along. */
#define COMMAND_SOCKET "commands"
/* One FIFO for all processes, which keeps an arm ahead of a later post as a PCI bus does. */
#define STORE_FIFO "stores"

enum {
	UAR_BYTES = 4096,
	MOST_COMMAND_BYTES = 1024,
	MOST_STORED_BYTES = 64,
	/* Beside the commands of uverbs. */
	COMMAND_CLOSE = 0x7f000000,
	COMMAND_TAKE_NOTES, /* followed by a process group; answered with lines of text */
};

/* A descriptor that comes with it belongs in the first word of the command's response. */
struct reply {
	int32_t error;
	uint32_t context;
};

/* Consecutive bytes that a CPU wrote to a UAR page. */
struct store {
	uint32_t context;
	uint32_t page; /* the offset that it was mapped at, in pages */
	uint16_t offset;
	uint16_t size; /* 0: `data` holds an instruction that the layer cannot carry out */
	uint8_t data[MOST_STORED_BYTES];
};

#endif
