// Repeats a signal to the main thread until Python's handler for it has run.
//
// Python's own handler only sets a flag. If the signal lands just before the main thread starts to
// wait, or on another thread, nothing ends that wait and the flag is never looked at. Timers are
// used since the program would see a thread or a descriptor, and may want the wake-up descriptor.

#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REPEAT_NANOSECONDS 50000000

static struct {
  pid_t process;  // A forked child inherits no timer.
  timer_t repeat, deadline;
  int patience;
  void (*pythons)(int);
  volatile sig_atomic_t is_waiting;
} reminders[NSIG];

static void on_signal(int number, siginfo_t* origin, void* context) {
  int saved = errno;
  if (origin->si_code != SI_TIMER && !reminders[number].is_waiting &&
      reminders[number].process == getpid()) {
    reminders[number].is_waiting = true;
    struct itimerspec often = {{0, REPEAT_NANOSECONDS}, {0, REPEAT_NANOSECONDS}};
    struct itimerspec once = {{0, 0}, {reminders[number].patience, 0}};
    timer_settime(reminders[number].repeat, 0, &often, NULL);
    timer_settime(reminders[number].deadline, 0, &once, NULL);
  }
  reminders[number].pythons(number);
  errno = saved;
}

// The main thread calls it once Python has a handler. Setting another handler undoes it.
void gpufake_remind(int number, int patience) {
  if (reminders[number].process != getpid()) {
    struct sigevent repeat = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = number};
    struct sigevent deadline = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    repeat._sigev_un._tid = syscall(SYS_gettid);
    if (timer_create(CLOCK_MONOTONIC, &repeat, &reminders[number].repeat) ||
        timer_create(CLOCK_MONOTONIC, &deadline, &reminders[number].deadline)) {
      return;
    }
    reminders[number].process = getpid();
  }
  struct sigaction action;
  sigaction(number, NULL, &action);
  reminders[number].pythons = action.sa_handler;
  reminders[number].patience = patience;
  reminders[number].is_waiting = false;
  action.sa_sigaction = on_signal;
  action.sa_flags |= SA_SIGINFO;
  sigaction(number, &action, NULL);
}

void gpufake_acknowledge(int number) {
  if (reminders[number].process != getpid()) return;
  struct itimerspec never = {{0, 0}, {0, 0}};
  timer_settime(reminders[number].repeat, 0, &never, NULL);
  timer_settime(reminders[number].deadline, 0, &never, NULL);
  reminders[number].is_waiting = false;
}
