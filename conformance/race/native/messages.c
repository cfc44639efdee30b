/* Making requests, and checking their completions and their bytes. */
#include "engine.h"

enum { GUARD = 16, OFFSETS = 32 };
static const u64 EVERY_BYTE = 0x0101010101010101;

/* Describes a range by one entry or, now and then, by two. Returns how many. */
static int split(struct race *race, struct ibv_sge *entries, u64 most, u64 address, size_t size,
		 uint32_t lkey)
{
	size_t first = most > 1 && size > 1 && !draw(race, 4) ? 1 + draw(race, size - 1) : size;

	entries[0] = (struct ibv_sge){ address, first, lkey };
	entries[1] = (struct ibv_sge){ address + first, size - first, lkey };
	return first < size ? 2 : 1;
}

static u64 blank_place(struct race *race, const struct end *end, unsigned slot, size_t size,
		       unsigned alignment)
{
	u64 address = end->sink.address + slot * race->plan->slot_bytes + GUARD +
		      draw(race, OFFSETS) / alignment * alignment;

	if (end->qp)
		memset(AT(void, address - GUARD), BLANK, size + 2 * GUARD);
	return address;
}

/*
 * Where in the noise a message begins. A short one at a page's edge takes a path of its own in some
 * drivers. One case is about that, so that a fault there does not strike all others at random.
 */
static u64 draw_offset(struct race *race, const struct area *noise, size_t size)
{
	const struct plan *plan = race->plan;
	u64 offset, to_edge;

	if (size <= SHORT && size > 1 && plan->straddle)
		return SHORT + -(noise->address + SHORT) % plan->page_bytes - 1 - draw(race, size - 1);
	do {
		offset = draw(race, noise->length - size + 1);
		to_edge = plan->page_bytes - (noise->address + offset) % plan->page_bytes;
	} while (size <= SHORT && size > to_edge);
	return offset;
}

/* The word changes in every byte, so that a torn value shows. */
static void compose_atomic(struct race *race, struct message *message, unsigned slot)
{
	struct plan *plan = race->plan;
	struct ibv_send_wr *wr = &message->wr;
	u64 before = plan->word_value, after = before ^ (draw_from(&plan->random) | EVERY_BYTE);
	u64 reply = blank_place(race, race->from, slot, 8, 8);

	plan->word_value = after;
	message->word_before = swapped_if(plan->swap_word, before);
	message->word_after = swapped_if(plan->swap_word, after);
	message->reply = swapped_if(plan->swap_reply, before);
	wr->num_sge = 1;
	if (!is_atomic(wr->opcode)) {
		message->data = (struct span){ AT(uint8_t, plan->word.address),
					       (uint8_t *)&message->word_after, 8 };
		message->gather[0] = (struct ibv_sge){ (uintptr_t)&message->word_after, 8, 0 };
		wr->wr.rdma.remote_addr = plan->word.address;
		wr->wr.rdma.rkey = plan->word.rkey;
		return;
	}
	message->data = (struct span){ AT(uint8_t, reply), (uint8_t *)&message->reply, 8 };
	message->gather[0] = (struct ibv_sge){ reply, 8, race->from->sink.lkey };
	wr->wr.atomic.remote_addr = plan->word.address;
	wr->wr.atomic.rkey = plan->word.rkey;
	wr->wr.atomic.compare_add = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? before : after - before;
	wr->wr.atomic.swap = wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? after : 0;
}

/* A signalled request. Whatever it will write to is blank, if that is in this process. */
void compose(struct race *race, struct message *message, unsigned op, size_t size, unsigned slot)
{
	struct plan *plan = race->plan;
	const struct end *from = race->from, *to = race->to;
	struct ibv_send_wr *wr = &message->wr;
	u64 offset = draw_offset(race, op == IBV_WR_RDMA_READ ? &to->noise : &from->noise, size);
	u64 source = from->noise.address + offset;

	*wr = (struct ibv_send_wr){ .wr_id = ++plan->serial, .sg_list = message->gather,
				    .opcode = op, .send_flags = IBV_SEND_SIGNALED };
	message->data = (struct span){ NULL, AT(uint8_t, source), size };
	if (is_atomic(op) || op == OP_ATOMIC_WRITE) {
		compose_atomic(race, message, slot);
		return;
	}
	if (op == IBV_WR_RDMA_READ) {
		u64 sink = blank_place(race, from, slot, size, 1);

		message->data.at = AT(uint8_t, sink);
		wr->num_sge = split(race, wr->sg_list, plan->read_pieces, sink, size, from->sink.lkey);
		wr->wr.rdma.remote_addr = to->noise.address + offset;
		wr->wr.rdma.rkey = to->noise.rkey;
		return;
	}
	wr->num_sge = split(race, wr->sg_list, plan->send_pieces, source, size, from->noise.lkey);
	if (op == IBV_WR_SEND_WITH_IMM || op == IBV_WR_RDMA_WRITE_WITH_IMM)
		wr->imm_data = draw_from(&plan->random);
	if (is_write(op)) {
		wr->wr.rdma.remote_addr = blank_place(race, to, slot, size, 1);
		wr->wr.rdma.rkey = to->sink.rkey;
		message->data.at = AT(uint8_t, wr->wr.rdma.remote_addr);
	} else if (from->ah) {
		wr->wr.ud.ah = AT(struct ibv_ah, from->ah);
		wr->wr.ud.remote_qpn = from->remote_qp_num;
		wr->wr.ud.remote_qkey = from->qkey;
	}
}

void maybe_inline(struct race *race, struct message *message)
{
	unsigned op = message->wr.opcode;

	if ((is_send(op) || is_write(op)) && message->data.size <= race->plan->inline_limit &&
	    (race->plan->all_inline || draw(race, 2)))
		message->wr.send_flags |= IBV_SEND_INLINE;
}

/* Has a SEND or WRITE take its bytes from a copy, which the caller may then spoil. */
uint8_t *use_scratch(struct race *race, struct message *message, unsigned slot)
{
	const struct plan *plan = race->plan;
	u64 copy = plan->scratch.address + slot * plan->slot_bytes + draw(race, OFFSETS);

	message->wr.num_sge = split(race, message->gather, plan->send_pieces, copy,
				    message->data.size, plan->scratch.lkey);
	return memcpy(AT(void, copy), message->data.wanted, message->data.size);
}

void compose_receive(struct race *race, struct receive *receive, unsigned slot, size_t size)
{
	struct plan *plan = race->plan;
	u64 address = race->to->inbox.address + slot * plan->slot_bytes + draw(race, OFFSETS);

	size += plan->header;
	memset(AT(void, address), BLANK, size);
	receive->wr = (struct ibv_recv_wr){ .wr_id = ++plan->serial, .sg_list = receive->scatter };
	receive->wr.num_sge = split(race, receive->scatter, plan->recv_pieces, address, size,
				    race->to->inbox.lkey);
}

void pair_up(struct race *race, struct message *message, const struct receive *receive)
{
	if (is_send(message->wr.opcode))
		message->data.at = AT(uint8_t, receive->scatter[0].addr + race->plan->header);
}

static bool same(struct race *race, const char *what, u64 expected, u64 seen)
{
	return expected == seen || fail(race, FAULT_FIELD, what, expected, seen);
}

static unsigned completion_opcode(unsigned op)
{
	if (is_send(op))
		return IBV_WC_SEND;
	if (is_write(op))
		return IBV_WC_RDMA_WRITE;
	if (is_atomic(op))
		return op == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD;
	return op == IBV_WR_RDMA_READ ? (unsigned)IBV_WC_RDMA_READ : (unsigned)DONE_ATOMIC_WRITE;
}

bool check_sent(struct race *race, const struct end *end, const struct ibv_send_wr *wr,
		const struct ibv_wc *wc)
{
	return (!wc->status || fail(race, FAULT_STATUS, "send", 0, wc->status)) &&
	       same(race, "the wr_id of a send completion", wr->wr_id, wc->wr_id) &&
	       same(race, "the qp_num of a send completion", qp_of(end)->qp_num, wc->qp_num) &&
	       same(race, "the opcode of a send completion", completion_opcode(wr->opcode),
		    wc->opcode);
}

bool check_received(struct race *race, const struct message *message,
		    const struct receive *receive, const struct ibv_wc *wc)
{
	unsigned op = message->wr.opcode;
	bool immediate = op != IBV_WR_SEND;

	return (!wc->status || fail(race, FAULT_STATUS, "receive", 0, wc->status)) &&
	       same(race, "the wr_id of a receive", receive->wr.wr_id, wc->wr_id) &&
	       same(race, "the qp_num of a receive", qp_of(race->to)->qp_num, wc->qp_num) &&
	       same(race, "the opcode of a receive",
		    is_send(op) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM, wc->opcode) &&
	       same(race, "the byte_len of a receive", race->plan->header + message->data.size,
		    wc->byte_len) &&
	       same(race, "the immediate and invalidate flags of a receive",
		    immediate ? IBV_WC_WITH_IMM : 0,
		    wc->wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) &&
	       (!immediate || same(race, "the immediate", message->wr.imm_data, wc->imm_data));
}

bool await_sent(struct race *race, const struct message *message)
{
	struct ibv_wc wc;

	if (!await_entry(race, qp_of(race->from)->send_cq, race->plan->timeout_ns, &wc))
		return fail(race, FAULT_MISSING, "send", 1, 0);
	return check_sent(race, race->from, &message->wr, &wc);
}

bool fail_to_arrive(struct race *race, u64 expected, u64 seen)
{
	return fail(race, race->plan->reliable ? FAULT_MISSING : FAULT_LOST, "receive", expected, seen);
}

/* For a message whose send has completed. */
bool await_received(struct race *race, const struct message *message, const struct receive *receive)
{
	struct ibv_wc wc;

	if (!await_entry(race, qp_of(race->to)->recv_cq, race->plan->arrival_ns, &wc))
		return fail_to_arrive(race, 1, 0);
	return check_received(race, message, receive, &wc);
}

const char *place_of(const struct message *message)
{
	unsigned op = message->wr.opcode;

	if (is_send(op))
		return "the receive buffer";
	return is_write(op) || op == OP_ATOMIC_WRITE ? "the written range" : "the result buffer";
}

/* The last bytes first, since they are the likeliest to be late. */
bool holds(const struct span *span)
{
	size_t head = span->size > 64 ? span->size - 64 : 0;

	return !memcmp(span->at + head, span->wanted + head, span->size - head) &&
	       !memcmp(span->at, span->wanted, head);
}

/* For a span that was seen not to hold. Waits a little, to tell late bytes from wrong ones. */
bool fail_bytes(struct race *race, const struct span *span, const char *what)
{
	size_t first = 0, wrong = 0;

	pause_for(race, race->plan->settle_ns);
	for (size_t at = span->size; at--;) {
		if (span->at[at] != span->wanted[at]) {
			first = at;
			wrong++;
		}
	}
	return fail(race, wrong ? FAULT_BYTES : FAULT_LATE, what, first, wrong);
}

static bool is_blank(const uint8_t *at, size_t size)
{
	return at[0] == BLANK && !memcmp(at, at + 1, size - 1);
}

/* For a message that is known to be over. */
bool check_data(struct race *race, const struct message *message)
{
	const struct span *data = &message->data;
	unsigned op = message->wr.opcode;
	const char *what = place_of(message);

	if (!holds(data)) {
		if (!race->plan->reliable && op == IBV_WR_RDMA_WRITE &&
		    data->at[data->size - 1] == BLANK)
			return fail(race, FAULT_LOST, what, 0, 0);
		return fail_bytes(race, data, what);
	}
	if (is_send(op) || op == OP_ATOMIC_WRITE)
		return true;
	return same(race, "the number of changed guard zones around the data", 0,
		    !is_blank(data->at - GUARD, GUARD) + !is_blank(data->at + data->size, GUARD));
}
