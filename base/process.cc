#include "base/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/error.h"

namespace backstay {
namespace {

constexpr int kCouldNotRun = 127;

void die_with(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) {
    _exit(kCouldNotRun);
  }
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) {
    pointers.push_back(const_cast<char*>(text.c_str()));
  }
  return pointers;
}

// posix_spawn can't tie the child's life to ours, and fork would copy our page tables.
pid_t run_in_child(char* const* arguments, char* const* environment, int inherited) {
  const pid_t parent = getpid();
  const pid_t pid = vfork();
  if (pid == 0) {
    die_with(parent);
    setpgid(0, 0);
    fcntl(inherited, F_SETFD, 0);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execvpe(arguments[0], arguments, environment);
    _exit(kCouldNotRun);
  }
  return pid;
}

// A pipe that nobody writes. When one end closes, the kernel sends the other's signal, and so it
// kills the group even if we die of SIGKILL. It goes by the group's identity, not by its number.
std::array<Fd, 2> tether(pid_t group) {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "open", "a pipe");
  for (const int end : ends) {
    fcntl(end, F_SETOWN, -group);
    fcntl(end, F_SETSIG, SIGKILL);
    fcntl(end, F_SETFL, O_ASYNC);
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

}  // namespace

std::string signal_name(int number) {
  const char* name = sigabbrev_np(number);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", number);
}

std::string ProcessEnd::describe() const {
  return signal != 0 ? "was killed by " + signal_name(signal)
                     : fmt::format("exited with status {}", status);
}

Process Process::spawn(const std::vector<std::string>& arguments,
                       const std::vector<std::string>& settings, const Fd& inherited) {
  std::vector<char*> argv = pointers_to(arguments);
  argv.push_back(nullptr);
  std::vector<char*> environment = pointers_to(settings);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    environment.push_back(*entry);
  }
  environment.push_back(nullptr);
  Process child(
      checked(run_in_child(argv.data(), environment.data(), inherited.get()), "run", argv[0]));
  child.tether_ = tether(child.pid_);
  return child;
}

Process Process::fork(const std::function<int()>& body) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t pid = checked(::fork(), "start", "a process");
  if (pid == 0) {
    die_with(parent);
    const int status = [&]() noexcept { return body(); }();
    std::fflush(nullptr);
    _exit(status);
  }
  return Process(pid);
}

Process::~Process() {
  if (pid_ != 0 && !end_) {
    signal(SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  }
}

void Process::signal(int number) const {
  // Once it is reaped, its id may be another process's.
  if (!end_) {
    kill(pid_, number);
  }
}

const std::optional<ProcessEnd>& Process::ended() {
  int status = 0;
  if (!end_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    end_ = WIFSIGNALED(status) ? ProcessEnd{WTERMSIG(status)} : ProcessEnd{0, WEXITSTATUS(status)};
  }
  return end_;
}

bool Process::stopped() const {
  siginfo_t info{};
  return !end_ && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

Signals::Signals(std::initializer_list<int> numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : numbers) {
    sigaddset(&set, number);
  }
  fd_ = Fd(checked(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "listen for", "signals"));
  sigaddset(&set, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  // Left ignored by our parent, it would have children reaped behind our back.
  std::signal(SIGCHLD, SIG_DFL);
}

std::optional<int> Signals::next() {
  signalfd_siginfo info{};
  if (read(fd_.get(), &info, sizeof info) != sizeof info) {
    return std::nullopt;
  }
  return info.ssi_signo;
}

}  // namespace backstay
