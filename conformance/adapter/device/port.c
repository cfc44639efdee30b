/* The port's addresses, which it reads from the model's sysfs, and the headers made of them. */
#include "adapter.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <stdarg.h>
#include <stdio.h>

enum { TRANSPORT_HEADER_BYTES = 12 + 8 + 4, UDP_BYTES = 8, IB_NEXT_HEADER = 0x1b };

struct port port;

static PRINTS(1) const char *attribute(const char *format, ...)
{
	static char text[64];
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	FILE *file = fopen(path, "r");

	if (!file)
		return NULL;
	if (!fgets(text, sizeof(text), file))
		die("%s is empty", path);
	fclose(file);
	text[strcspn(text, "\n")] = 0;
	return text;
}

static const char *required(const char *folder, const char *name)
{
	return attribute("%s/%s", folder, name) ?: (die("%s lacks %s", folder, name), "");
}

void read_port(const char *folder)
{
	const char *text;
	u16 words[4];

	sscanf(required(folder, "node_guid"), "%hx:%hx:%hx:%hx", words + 3, words + 2, words + 1, words);
	memcpy(&port.guid, words, sizeof(port.guid));
	port.guid = htobe64(port.guid);
	memcpy(port.mac, &port.guid, 3);
	memcpy(port.mac + 3, (u8 *)&port.guid + 5, 3);
	port.is_roce = !strcmp(required(folder, "ports/1/link_layer"), "Ethernet");
	port.mtu = port.is_roce ? IBV_MTU_1024 : IBV_MTU_4096;
	port.lid = strtoul(required(folder, "ports/1/lid"), NULL, 0);
	port.lmc = strtoul(required(folder, "ports/1/lid_mask_count"), NULL, 0);
	while (port.gids < MOST_GIDS && (text = attribute("%s/ports/1/gids/%u", folder, port.gids))) {
		inet_pton(AF_INET6, text, &port.gid[port.gids]);
		text = attribute("%s/ports/1/gid_attrs/types/%u", folder, port.gids);
		port.is_v2[port.gids++] = text && !strcmp(text, "RoCE v2");
	}
	while (port.pkeys < MOST_PKEYS && (text = attribute("%s/ports/1/pkeys/%u", folder, port.pkeys)))
		port.pkey[port.pkeys++] = strtoul(text, NULL, 0);
}

static bool is_ipv4(const u8 *gid)
{
	return !memcmp(gid, (const u8[12]){ [10] = 0xff, 0xff }, 12);
}

bool is_multicast(const u8 *gid)
{
	return gid[0] == 0xff || (is_ipv4(gid) && gid[12] >> 4 == 0xe);
}

static bool has_gid(unsigned index)
{
	return index < port.gids && port.gid[index].global.interface_id;
}

/* rdma_check_ah_attr and rdma_fill_sgid_attr in core/verbs.c */
bool is_valid_path(const struct ib_uverbs_qp_dest *path)
{
	return path->port_num == 1 && (path->is_global ? has_gid(path->sgid_index) : !port.is_roce);
}

/* The port is alone on its subnet. */
bool leads_here(const struct ib_uverbs_qp_dest *path)
{
	if (!port.is_roce && path->dlid >> port.lmc != port.lid >> port.lmc)
		return false;
	for (unsigned index = 0; path->is_global && index < port.gids; index++) {
		if (has_gid(index) && !memcmp(path->dgid, &port.gid[index], sizeof(path->dgid)))
			return true;
	}
	return !path->is_global;
}

/* pkey_match in sw/rxe/rxe_hdr.h: the same partition, and one of the two a full member */
bool in_one_partition(unsigned pkey_index, unsigned other_index)
{
	u16 one = port.pkey[pkey_index], other = port.pkey[other_index];

	return one & 0x7fff && !((one ^ other) & 0x7fff) && (one | other) & 0x8000;
}

enum network network_of(const struct ib_uverbs_qp_dest *path)
{
	if (!port.is_roce)
		return INFINIBAND;
	if (!port.is_v2[path->sgid_index])
		return ROCE_V1;
	return is_ipv4(port.gid[path->sgid_index].raw) ? ROCE_V2_IPV4 : ROCE_V2_IPV6;
}

/* ib_resolve_eth_dmac in core/verbs.c */
void mac_of(const u8 *gid, u8 *mac)
{
	if (!is_multicast(gid))
		memcpy(mac, port.mac, 6);
	else if (is_ipv4(gid))
		memcpy(mac, (u8[]){ 0x01, 0x00, 0x5e, gid[13] & 0x7f, gid[14], gid[15] }, 6);
	else
		memcpy(mac, (u8[]){ 0x33, 0x33, gid[12], gid[13], gid[14], gid[15] }, 6);
}

/* The first 40 bytes of a datagram's receive. Over IPv4, ibv_post_recv(3) defines the last 20. */
void make_grh(const struct ib_uverbs_qp_dest *path, u32 payload, u8 *grh)
{
	enum network network = network_of(path);
	const union ibv_gid *source = &port.gid[path->sgid_index];
	u32 length = roundup(payload, 4) + TRANSPORT_HEADER_BYTES + (network > ROCE_V1) * UDP_BYTES;

	if (network == ROCE_V2_IPV4) {
		struct iphdr header = { .version = 4, .ihl = 5, .tos = path->traffic_class,
					.tot_len = htons(length + sizeof(header)),
					.frag_off = htons(IP_DF), .ttl = path->hop_limit,
					.protocol = IPPROTO_UDP };
		u16 words[sizeof(header) / 2];
		u32 sum = 0;

		memcpy(&header.saddr, source->raw + 12, 4);
		memcpy(&header.daddr, path->dgid + 12, 4);
		memcpy(words, &header, sizeof(header));
		for (unsigned at = 0; at < COUNT(words); at++)
			sum += words[at];
		header.check = ~(sum % 0xffff);
		memset(grh, 0, GRH_BYTES);
		memcpy(grh + GRH_BYTES - sizeof(header), &header, sizeof(header));
		return;
	}
	struct ibv_grh header = {
		.version_tclass_flow = htobe32(6u << 28 | path->traffic_class << 20 | path->flow_label),
		.paylen = htobe16(length),
		.next_hdr = network == ROCE_V2_IPV6 ? IPPROTO_UDP : IB_NEXT_HEADER,
		.hop_limit = path->hop_limit,
		.sgid = *source,
	};

	memcpy(&header.dgid, path->dgid, sizeof(header.dgid));
	memcpy(grh, &header, GRH_BYTES);
}
