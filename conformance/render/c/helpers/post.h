/* Posting lists. */

/* The list that is being built. It is wiped as soon as it has been posted. */
static struct ibv_sge sges[1 << 16];
static int sge_count, sges_taken, wr_count;

static void add_sge(void *at, uint32_t length, uint32_t lkey)
{
	sges[sge_count++] = (struct ibv_sge){ (uintptr_t)at, length, lkey };
}

static void wipe_list(void *requests, size_t size)
{
	memset(requests, 0, wr_count * size);
	memset(sges, 0, sge_count * sizeof(*sges));
	sge_count = sges_taken = wr_count = 0;
}

static struct ibv_send_wr send_list[1 << 15];

static void add_send(struct ibv_send_wr wr)
{
	wr.sg_list = sges + sges_taken, wr.num_sge = sge_count - sges_taken, sges_taken = sge_count;
	wr.next = send_list + wr_count + 1;
	send_list[wr_count++] = wr;
}

static int post_send_list(struct ibv_qp *qp)
{
	struct ibv_send_wr *bad = send_list[wr_count - 1].next = NULL;
	int refusal = ibv_post_send(qp, send_list, &bad);

	bad_index = bad >= send_list && bad < send_list + wr_count ? bad - send_list : -1;
	wipe_list(send_list, sizeof(*bad));
	return refusal;
}

static struct ibv_recv_wr recv_list[1 << 15];

static void add_recv(uint64_t wr_id)
{
	recv_list[wr_count] = (struct ibv_recv_wr){ wr_id, recv_list + wr_count + 1,
						    sges + sges_taken, sge_count - sges_taken };
	sges_taken = sge_count, wr_count++;
}

static int post_recv_list(struct ibv_qp *qp, struct ibv_srq *srq)
{
	struct ibv_recv_wr *bad = recv_list[wr_count - 1].next = NULL;
	int refusal = qp ? ibv_post_recv(qp, recv_list, &bad) : ibv_post_srq_recv(srq, recv_list, &bad);

	bad_index = bad >= recv_list && bad < recv_list + wr_count ? bad - recv_list : -1;
	wipe_list(recv_list, sizeof(*bad));
	return refusal;
}
