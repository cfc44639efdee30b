/* Shows the model's sysfs and device files in place of the host's. */
#include "shim.h"

#include <dirent.h>
#include <limits.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>

const char *model_folder(void)
{
	return getenv(FOLDER_VARIABLE);
}

static bool is_under(const char *path, const char *prefix)
{
	return path && !strncmp(path, prefix, strlen(prefix)) && model_folder();
}

static const char *redirect(const char *path, char *moved)
{
	if (!is_under(path, "/sys/class/infiniband") && !is_under(path, "/dev/infiniband") &&
	    !is_under(path, "/sys/class/misc/rdma_cm"))
		return path;
	snprintf(moved, PATH_MAX, "%s%s", model_folder(), path);
	return moved;
}

#define REDIRECTED(type, name, parameters, arguments) \
	type name parameters;                         \
	type name parameters                          \
	{                                             \
		char moved[PATH_MAX];                 \
                                                      \
		path = redirect(path, moved);         \
		return NEXT(name) arguments;          \
	}

REDIRECTED(DIR *, opendir, (const char *path), (path))
REDIRECTED(FILE *, fopen, (const char *path, const char *mode), (path, mode))
REDIRECTED(FILE *, fopen64, (const char *path, const char *mode), (path, mode))
REDIRECTED(int, access, (const char *path, int mode), (path, mode))
REDIRECTED(ssize_t, readlink, (const char *path, char *to, size_t size), (path, to, size))
REDIRECTED(int, stat, (const char *path, struct stat *to), (path, to))
REDIRECTED(int, lstat, (const char *path, struct stat *to), (path, to))
REDIRECTED(int, stat64, (const char *path, struct stat64 *to), (path, to))
REDIRECTED(int, lstat64, (const char *path, struct stat64 *to), (path, to))
/* What those four become in programs built before glibc 2.33. */
REDIRECTED(int, __xstat, (int abi, const char *path, struct stat *to), (abi, path, to))
REDIRECTED(int, __lxstat, (int abi, const char *path, struct stat *to), (abi, path, to))
REDIRECTED(int, __xstat64, (int abi, const char *path, struct stat64 *to), (abi, path, to))
REDIRECTED(int, __lxstat64, (int abi, const char *path, struct stat64 *to), (abi, path, to))

static int open_at(int folder, const char *path, int flags, mode_t mode)
{
	char moved[PATH_MAX];

	if (is_under(path, "/dev/infiniband/uverbs"))
		return open_uverbs_file();
	return NEXT(openat)(folder, redirect(path, moved), flags, mode);
}

#define OPENER(name, folder, ...)                                                     \
	int name(__VA_ARGS__, int flags, ...)                                         \
	{                                                                             \
		bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;   \
		va_list rest;                                                         \
                                                                                      \
		va_start(rest, flags);                                                \
		mode_t mode = creates ? va_arg(rest, mode_t) : 0;                     \
		va_end(rest);                                                         \
		return open_at(folder, path, flags, mode);                            \
	}                                                                             \
	int __##name##_2(__VA_ARGS__, int flags)                                      \
	{                                                                             \
		return open_at(folder, path, flags, 0);                               \
	}

OPENER(open, AT_FDCWD, const char *path)
OPENER(open64, AT_FDCWD, const char *path)
OPENER(openat, folder, int folder, const char *path)
OPENER(openat64, folder, int folder, const char *path)

/* libibverbs looks in sysfs only if the kernel has no RDMA netlink. */
int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA && model_folder())
		return failing(EPROTONOSUPPORT);
	return NEXT(socket)(domain, type, protocol);
}
