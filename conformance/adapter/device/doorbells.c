/* Send doorbells, and BlueFlame: a doorbell that brings the whole WQE along. */
#include "adapter.h"

/* A copy that is never finished counts as a plain doorbell after this long. */
enum { BLUEFLAME_PATIENCE = 1 * MS };

struct qp *ring_doorbell(struct context *context, u32 qpn, u64 delay)
{
	struct qp *qp = own_object(context, QP, qpn);

	if (!qp) {
		note(context, "dropped a doorbell for QP %#x, which is not of this context", qpn);
	} else if (qp->state < IBV_QPS_RTS) {
		note(context, "QP %#x: dropped a doorbell before RTS", qpn);
		return NULL;
	} else {
		qp->rung = true;
		resume_requester(qp, delay);
	}
	return qp;
}

/* Adds a store to its register's half. NULL if it does not carry on from the last. */
struct blueflame *collect_blueflame(struct context *context, const struct store *store)
{
	u32 within = store->offset % BLUEFLAME_BYTES, offset = store->offset - within;
	struct blueflame *copy;

	LIST_FOREACH(copy, &context->blueflames, link) {
		if (copy->page == store->page && copy->offset == offset)
			break;
	}
	if (!copy) {
		copy = allocate(sizeof(*copy));
		copy->page = store->page;
		copy->offset = offset;
		LIST_INSERT_HEAD(&context->blueflames, copy, link);
	}
	if ((within && within != copy->filled) || within + store->size > BLUEFLAME_BYTES) {
		note(context, "dropped a store of %u bytes at %#x in a BlueFlame page", store->size,
		     store->offset);
		return NULL;
	}
	memcpy(copy->data + within, store->data, store->size);
	copy->filled = within + store->size;
	return copy;
}

/* The family's `fetch` takes the copy if it is of the next WQE, and else reads the ring. */
void offer_blueflame(struct context *context, struct blueflame *copy, u32 qpn, unsigned size)
{
	bool whole = copy->filled >= size;
	struct qp *qp = ring_doorbell(context, qpn, whole ? awkward_delay() : BLUEFLAME_PATIENCE);

	if (qp && whole && !qp->has_blueflame) {
		memcpy(qp->blueflame, copy->data, sizeof(qp->blueflame));
		qp->has_blueflame = true;
	}
}
