/* Polling, and events. */

static int one_by_one(struct ibv_cq *cq, int most, struct ibv_wc *entries)
{
	int count = 0, more = 0;

	while (count < most && (more = ibv_poll_cq(cq, 1, entries + count)) > 0)
		count++;
	return more < 0 ? more : count;
}

/* A field that the CQ was not created with has no reader. */
#define FIELD(name) (cq->read_##name ? cq->read_##name(cq) : 0)

static struct ibv_wc current_entry(struct ibv_cq_ex *cq)
{
	struct ibv_wc it = { .wr_id = cq->wr_id, .status = cq->status, .qp_num = FIELD(qp_num) };

	if (!it.status) {
		it.opcode = FIELD(opcode), it.wc_flags = FIELD(wc_flags), it.byte_len = FIELD(byte_len);
		it.src_qp = FIELD(src_qp), it.slid = FIELD(slid), it.sl = FIELD(sl);
		it.dlid_path_bits = FIELD(dlid_path_bits);
		it.imm_data = it.wc_flags & IBV_WC_WITH_IMM ? FIELD(imm_data) : 0;
	}
	return it;
}

static int start_poll(struct ibv_cq *cq, struct ibv_wc *entry)
{
	int error = ibv_start_poll((struct ibv_cq_ex *)cq, &(struct ibv_poll_cq_attr){ 0 });

	if (!error)
		*entry = current_entry((struct ibv_cq_ex *)cq);
	return error == ENOENT ? 0 : error ? -1 : 1;
}

static int finish_poll(struct ibv_cq *cq, int count, int most, struct ibv_wc *entries)
{
	int error = 0;

	while (count < most && !(error = ibv_next_poll((struct ibv_cq_ex *)cq)))
		entries[count++] = current_entry((struct ibv_cq_ex *)cq);
	ibv_end_poll((struct ibv_cq_ex *)cq);
	return !error || error == ENOENT ? count : -1;
}

static int by_start_poll(struct ibv_cq *cq, int most, struct ibv_wc *entries)
{
	int count = start_poll(cq, entries);

	return count > 0 ? finish_poll(cq, 1, most, entries) : count;
}

/* Fills wc until it has `least` entries or the time is up. Returns how many; or -1 for a fault. */
static int poll_until(int (*take)(struct ibv_cq *, int, struct ibv_wc *), struct ibv_cq *cq,
		      int least, int most, double seconds)
{
	double end = seconds_now() + seconds;
	int count = 0, more;

	wc[most].wr_id = 0x5a5a5a5a;
	while ((more = take(cq, most - count, wc + count)) >= 0 && (count += more) < least &&
	       seconds_now() < end)
		sched_yield();
	return more < 0 || count > most || wc[most].wr_id != 0x5a5a5a5a ? -1 : count;
}

#define poll_cq(take, cq, count, seconds) poll_until(take, cq, count, count, seconds)

static struct ibv_cq *event_cq;
static void *event_context;

static int get_cq_event(struct ibv_comp_channel *channel, double seconds)
{
	if (!is_readable(channel->fd, seconds))
		return 0;
	return ibv_get_cq_event(channel, &event_cq, &event_context) ? -1 : 1;
}

static int get_and_ack_cq_event(struct ibv_comp_channel *channel, double seconds)
{
	int count = get_cq_event(channel, seconds);

	if (count > 0)
		ibv_ack_cq_events(event_cq, 1);
	return count;
}

/* Whether an event of these kinds comes about this QP, CQ or SRQ. Others are kept for later. */
static int get_async_event(struct ibv_context *context, void *element, int kinds, double seconds)
{
	static struct ibv_async_event events[1024];
	static int count;

	for (int i = 0; i < 1024; i++) {
		if (i == count) {
			if (!is_readable(context->async_fd, seconds))
				return 0;
			if (ibv_get_async_event(context, &events[count]))
				return -1;
			ibv_ack_async_event(&events[count++]);
		}
		if (events[i].element.qp == element && kinds >> events[i].event_type & 1)
			return events[i].element.qp = NULL, 1;
	}
	return 0;
}

static pthread_t destroyer;
static _Atomic int destroyed;

static void *destroy_cq(void *cq)
{
	code = ibv_destroy_cq(cq);
	destroyed = 1;
	return NULL;
}

static int cq_is_destroyed(double seconds)
{
	for (double end = seconds_now() + seconds; !destroyed && seconds_now() < end;)
		usleep(1000);
	return destroyed;
}
