/* It comes after attempt(). */

/* A fault may be rare, so attempts are made for some seconds, each in a process of its own. */
int main(int argc, char **argv)
{
	int result = CANNOT_TELL, spoilt = 0, status;
	double end = seconds_now() + atof(getenv("TRY_SECONDS") ?: "3");

	initiator_device = argc > 1 ? argv[1] : "", target_device = argv[argc - 1];
	NEED(argc > 1 && "usage: a.out DEVICE [TARGET_DEVICE]");
	do {
		if (!fork())
			attempt(), exit(HELD);
		NEED(wait(&status) > 0);
		status = WIFEXITED(status) && WEXITSTATUS(status) < 3 ? WEXITSTATUS(status) : IF_KILLED;
		result = status == CANNOT_TELL ? result : status;
		spoilt = status == CANNOT_TELL ? spoilt + 1 : 0;
	} while (result != BROKEN && spoilt < 20 && seconds_now() < end);
	puts((char *[]){ "the rule held", "the rule was broken", "cannot tell" }[result]);
	return result;
}
