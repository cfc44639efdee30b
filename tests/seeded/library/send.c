/* Faults of the send queue, through either posting API. */
#include "layer.h"

#define MOST_ENTRIES 64
#define MOST_INLINE 1024
#define REGIONS 4096

/* A copy of a request, which a fault may change. */
struct request {
	struct ibv_send_wr wr;
	struct ibv_send_wr *original;
	struct ibv_sge entries[MOST_ENTRIES];
	uint8_t bytes[MOST_INLINE];
};

int post_status(int code)
{
	return code > 0 && HIT(errno_negative) ? -code : code;
}

static void *address_of(const struct ibv_sge *entry)
{
	return (void *)(uintptr_t)entry->addr;
}

static bool carries_data(enum ibv_wr_opcode opcode)
{
	return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM ||
	       opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

static void send_own_bytes(struct request *request, uint32_t length)
{
	request->entries[0] = (struct ibv_sge){ (uintptr_t)request->bytes, length, 0 };
	request->wr.num_sge = 1;
	request->wr.send_flags |= IBV_SEND_INLINE;
}

static void join_pieces(struct request *request, uint32_t length, bool advance)
{
	uint8_t *place = memset(request->bytes, 0, length);

	for (int i = 0; i < request->wr.num_sge; i++) {
		memcpy(place, address_of(&request->entries[i]), request->entries[i].length);
		place += advance ? request->entries[i].length : 0;
	}
	send_own_bytes(request, length);
}

static void send_by_reference(struct ibv_qp *qp, struct qp_state *state, struct request *request)
{
	if (!state->regions && !(state->regions = calloc(REGIONS, sizeof(*state->regions))))
		abort();
	for (int i = 0; i < request->wr.num_sge; i++) {
		struct ibv_sge *entry = &request->entries[i];
		struct ibv_mr **region = &state->regions[state->next_region++ % REGIONS];

		if (!entry->length)
			continue;
		if (*region)
			ibv_dereg_mr(*region);
		*region = ibv_reg_mr(qp->pd, address_of(entry), entry->length, 0);
		if (!*region)
			return;
		entry->lkey = (*region)->lkey;
	}
	request->wr.send_flags &= ~IBV_SEND_INLINE;
}

void release_regions(struct qp_state *state)
{
	for (int i = 0; state->regions && i < REGIONS; i++)
		if (state->regions[i])
			ibv_dereg_mr(state->regions[i]);
	free(state->regions);
}

static int change_inline(struct ibv_qp *qp, struct qp_state *state, struct request *request,
			 uint64_t length, unsigned int slot)
{
	const unsigned int before_wrap = 32;
	struct ibv_send_wr *wr = &request->wr;

	if (HIT(no_inline))
		return EINVAL;
	if (length > state->cap.max_inline_data || length > MOST_INLINE)
		return 0;
	if (length == state->cap.max_inline_data && HIT(inline_limit_off_by_one))
		return EINVAL;
	for (int i = 0; i < wr->num_sge; i++)
		if (!is_region_key(wr->sg_list[i].lkey) && HIT(inline_checks_lkey))
			return EINVAL;
	if (wr->num_sge > 1 && HIT(inline_pieces_overlap))
		join_pieces(request, length, false);
	if (slot == state->slots - 1 && length > before_wrap && HIT(inline_does_not_wrap)) {
		join_pieces(request, length, true);
		memset(request->bytes + before_wrap, 0, length - before_wrap);
	}
	if (HIT(inline_by_reference) || RARE(inline_rarely_by_reference, 200) ||
	    (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && HIT(inline_write_imm_by_reference)))
		send_by_reference(qp, state, request);
	return 0;
}

static bool refuses_flags(struct qp_state *state, unsigned int flags)
{
	return (!(flags & IBV_SEND_SIGNALED) && !state->signals_all && HIT(no_unsignalled_sends)) ||
	       (flags & IBV_SEND_SOLICITED && HIT(no_solicited_events));
}

/* Both ends are in this process, so the target's memory is at hand. */
static void leak_overhang(const struct ibv_send_wr *wr)
{
	if (wr->opcode == IBV_WR_RDMA_READ && wr->num_sge == 1 &&
	    overhangs_region(wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, wr->sg_list->length) &&
	    HIT(failed_read_leaks))
		read_or_zero(address_of(wr->sg_list), (void *)(uintptr_t)wr->wr.rdma.remote_addr,
			     wr->sg_list->length);
}

/* Returns 0, or why the request is refused. */
static int change(struct ibv_qp *qp, struct qp_state *state, struct request *request,
		  unsigned int slot)
{
	struct ibv_send_wr *wr = &request->wr;
	bool was_inline = state->was_inline[slot];
	uint64_t length = 0;

	state->was_inline[slot] = wr->send_flags & IBV_SEND_INLINE;
	if ((wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) &&
	    HIT(no_optional_features))
		return EINVAL;
	if (refuses_flags(state, wr->send_flags))
		return EINVAL;
	leak_overhang(wr);
	if (qp->qp_type == IBV_QPT_UD && !wr->num_sge && HIT(empty_datagrams_vanish))
		wr->wr.ud.remote_qkey ^= 1;
	if (!carries_data(wr->opcode) || wr->num_sge < 1 || wr->num_sge > MOST_ENTRIES)
		return 0;
	wr->sg_list = memcpy(request->entries, wr->sg_list, wr->num_sge * sizeof(*wr->sg_list));
	for (int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (wr->send_flags & IBV_SEND_INLINE)
		return length ? change_inline(qp, state, request, length, slot) : 0;
	if (was_inline && length <= state->cap.max_inline_data && length <= MOST_INLINE &&
	    HIT(inline_flag_sticks)) {
		memset(request->bytes, 0, length);
		memcpy(request->bytes, wr->sg_list, wr->num_sge * sizeof(*wr->sg_list));
		send_own_bytes(request, length);
	}
	if (wr->num_sge >= 3 && (uint32_t)wr->num_sge == state->cap.max_send_sge &&
	    HIT(full_gather_list_cut))
		wr->num_sge--;
	return 0;
}

static int post_changed(struct ibv_qp *qp, struct qp_state *state, struct ibv_send_wr *wr,
			struct ibv_send_wr **bad)
{
	struct ibv_send_wr *refused = NULL;
	struct request *copies;
	size_t count = 0;
	int code = 0, real_code = 0;

	for (struct ibv_send_wr *each = wr; each; each = each->next)
		count++;
	if (!(copies = malloc(count * sizeof(*copies))))
		abort();
	for (count = 0; wr; wr = wr->next, count++) {
		copies[count].wr = *wr;
		copies[count].wr.next = NULL;
		copies[count].original = wr;
		code = change(qp, state, &copies[count], (state->posted + count) % state->slots);
		if (code)
			break;
		if (count)
			copies[count - 1].wr.next = &copies[count].wr;
	}
	if (count)
		real_code = provider(qp->context)->ops.post_send(qp, &copies->wr, &refused);
	if (real_code && refused)
		count = (struct request *)refused - copies;
	*bad = real_code ? (refused ? copies[count].original : NULL) : wr;
	state->posted += count;
	free(copies);
	return real_code ? real_code : code;
}

static int send_cut_and_refuse(struct ibv_qp *qp, struct qp_state *state, struct ibv_send_wr *wr,
			       struct ibv_send_wr **bad)
{
	struct ibv_sge entry = { wr->sg_list->addr, state->cap.max_inline_data, 0 };
	struct ibv_send_wr cut = *wr;

	cut.sg_list = &entry;
	cut.send_flags &= ~IBV_SEND_SIGNALED;
	provider(qp->context)->ops.post_send(qp, &cut, bad);
	*bad = wr;
	return EINVAL;
}

int layer_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct qp_state *state;

	if (!any_fault() || !wr)
		return provider(qp->context)->ops.post_send(qp, wr, bad);
	state = &state_of(qp)->qp;
	if (wr->send_flags & IBV_SEND_INLINE && wr->num_sge == 1 &&
	    wr->sg_list->length > state->cap.max_inline_data) {
		if (HIT(over_limit_inline_vanishes))
			return 0;
		if (HIT(refused_inline_is_sent))
			return send_cut_and_refuse(qp, state, wr, bad);
	}
	if (HIT(post_unlocked)) {
		if (atomic_exchange(&state->claiming, true))
			return 0;
		spin(3);
		state->claiming = false;
	}
	return post_status(post_changed(qp, state, wr, bad));
}

static struct qp_state *check_flags(struct ibv_qp_ex *qp)
{
	struct qp_state *state = &state_of(qp)->qp;

	if (refuses_flags(state, qp->wr_flags))
		state->batch_error = EINVAL;
	return state;
}

static void build_send(struct ibv_qp_ex *qp)
{
	check_flags(qp)->real.wr_send(qp);
}

static void build_send_imm(struct ibv_qp_ex *qp, __be32 immediate)
{
	check_flags(qp)->real.wr_send_imm(qp, immediate);
}

/* The provider holds the QP's lock from wr_start on, which covers `last_inline` too. */
static void set_inline_data(struct ibv_qp_ex *qp, void *address, size_t length)
{
	struct qp_state *state = &state_of(qp)->qp;

	state->last_inline = (struct ibv_data_buf){ address, length };
	if (length && HIT(no_inline))
		length = UINT32_MAX; /* has the provider fail the batch */
	state->real.wr_set_inline_data(qp, address, length);
}

static void set_inline_data_list(struct ibv_qp_ex *qp, size_t count,
				 const struct ibv_data_buf *pieces)
{
	struct qp_state *state = &state_of(qp)->qp;

	state->last_inline.length = 0;
	if (count && pieces->length && ON(no_inline))
		set_inline_data(qp, pieces->addr, pieces->length);
	else
		state->real.wr_set_inline_data_list(qp, count, pieces);
}

static void set_sge(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
	struct qp_state *state = &state_of(qp)->qp;

	state->last_inline.length = 0;
	state->real.wr_set_sge(qp, lkey, address, length);
}

static void set_sge_list(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *entries)
{
	struct qp_state *state = &state_of(qp)->qp;

	state->last_inline.length = 0;
	state->real.wr_set_sge_list(qp, count, entries);
}

static int complete(struct ibv_qp_ex *qp)
{
	struct qp_state *state = &state_of(qp)->qp;
	struct ibv_data_buf last = state->last_inline;
	uint8_t bytes[MOST_INLINE];
	int error = state->batch_error;

	state->last_inline.length = state->batch_error = 0;
	if (error) {
		state->real.wr_abort(qp);
		return error;
	}
	if (last.length && last.length <= sizeof(bytes) && HIT(last_setter_copies_late)) {
		read_or_zero(bytes, last.addr, last.length);
		state->real.wr_set_inline_data(qp, bytes, last.length);
	}
	return state->real.wr_complete(qp);
}

static void abort_batch(struct ibv_qp_ex *qp)
{
	struct qp_state *state = &state_of(qp)->qp;

	state->last_inline.length = state->batch_error = 0;
	if (HIT(abort_commits))
		state->real.wr_complete(qp);
	else
		state->real.wr_abort(qp);
}

void wrap_batches(struct ibv_qp_ex *qp)
{
	state_of(qp)->qp.real = *qp;
	qp->wr_send = build_send;
	qp->wr_send_imm = build_send_imm;
	qp->wr_set_inline_data = set_inline_data;
	qp->wr_set_inline_data_list = set_inline_data_list;
	qp->wr_set_sge = set_sge;
	qp->wr_set_sge_list = set_sge_list;
	qp->wr_complete = complete;
	qp->wr_abort = abort_batch;
}
