/* Where a datagram goes: to one QP, or to the members of a multicast group (sw/rxe/rxe_recv.c). */
#include "adapter.h"

struct member {
	LIST_ENTRY(member) link;
	struct qp *qp;
	u8 gid[16];
	u16 lid;
};

static LIST_HEAD(, member) members;

static struct member *member_of(const struct qp *qp, const u8 *gid)
{
	struct member *member;

	LIST_FOREACH(member, &members, link) {
		if (member->qp == qp && (!gid || !memcmp(member->gid, gid, sizeof(member->gid))))
			break;
	}
	return member;
}

/* ib_attach_mcast in core/verbs.c. Attaching twice is attaching once: ib_uverbs_attach_mcast. */
int attach(struct qp *qp, const u8 *gid, u16 lid)
{
	if (qp->type != IBV_QPT_UD || !is_multicast(gid) ||
	    (!port.is_roce && (lid < MULTICAST_LID || lid == 0xffff)))
		return EINVAL;
	if (!member_of(qp, gid)) {
		struct member *member = allocate(sizeof(*member));

		*member = (struct member){ .qp = qp, .lid = lid };
		memcpy(member->gid, gid, sizeof(member->gid));
		LIST_INSERT_HEAD(&members, member, link);
		qp->object.users++;
	}
	return 0;
}

static void leave(struct member *member)
{
	member->qp->object.users--;
	LIST_REMOVE(member, link);
	free(member);
}

int detach(struct qp *qp, const u8 *gid, u16 lid)
{
	struct member *member = member_of(qp, gid);

	if (!member || member->lid != lid)
		return EINVAL;
	leave(member);
	return 0;
}

void detach_all(struct qp *qp)
{
	while (qp->object.users)
		leave(member_of(qp, NULL));
}

static void hand_to(struct qp *qp, const struct burst *burst)
{
	const struct qp *from = burst->from;
	/* A Q_Key with its top bit set stands for the sender's own. */
	u32 qkey = burst->request->qkey >> 31 ? from->set.qkey : burst->request->qkey;

	if (qp && qp->type == IBV_QPT_UD && is_receiving(qp) && qkey == qp->set.qkey &&
	    in_one_partition(from->set.pkey_index, qp->set.pkey_index))
		receive_message(qp, burst);
	else
		note(from->object.context, "QP %#x: no QP %#x is ready for a datagram with Q_Key %#x",
		     from->object.number, burst->request->qpn, qkey);
}

void deliver_datagram(const struct burst *burst)
{
	const struct request *request = burst->request;
	const struct ib_uverbs_qp_dest *path = &request->path;
	bool to_group = path->is_global && is_multicast(path->dgid) && request->qpn == MULTICAST_QPN &&
			(port.is_roce || path->dlid >= MULTICAST_LID);
	struct member *member;

	if (!is_valid_path(path) || request->misaddressed || !(to_group || leads_here(path))) {
		note(burst->from->object.context, "QP %#x: a datagram's address leads nowhere",
		     burst->from->object.number);
	} else if (to_group) {
		LIST_FOREACH(member, &members, link) {
			if (!memcmp(member->gid, path->dgid, sizeof(member->gid)))
				hand_to(member->qp, burst);
		}
	} else {
		hand_to(any_object(QP, request->qpn), burst);
	}
}
