#include "base/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>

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

// posix_spawn can't tie the child's life to ours, and fork would copy our page tables. `prepare`
// runs in the child, which shares our memory.
template <class Prepare>
pid_t run_in_child(char* const* arguments, char* const* environment, Prepare prepare) {
  const pid_t pid = vfork();
  if (pid == 0) {
    prepare();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execvpe(arguments[0], arguments, environment);
    _exit(kCouldNotRun);
  }
  return pid;
}

// The children that a Process owns.
std::mutex owned_mutex;
std::set<pid_t> owned;

void disown(pid_t pid) {
  const std::scoped_lock lock(owned_mutex);
  owned.erase(pid);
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

Process::Process(pid_t pid) : pid_(pid) {
  const std::scoped_lock lock(owned_mutex);
  owned.insert(pid);
}

Process Process::spawn(const std::vector<std::string>& arguments,
                       const std::vector<std::string>& settings, const Fd& inherited,
                       Terminal terminal, const Outputs& outputs) {
  std::vector<char*> argv = pointers_to(arguments);
  argv.push_back(nullptr);
  std::vector<char*> environment = pointers_to(settings);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    if (std::ranges::none_of(settings, [&](const auto& each) { return each.starts_with(name); })) {
      environment.push_back(*entry);
    }
  }
  environment.push_back(nullptr);
  const auto prepare = [&, parent = getpid()] {
    die_with(parent);
    terminal == Terminal::ours ? setpgid(0, 0) : setsid();
    fcntl(inherited.get(), F_SETFD, 0);
    dup2(outputs[0].get(), STDOUT_FILENO);
    dup2(outputs[1].get(), STDERR_FILENO);
  };
  return adopt(checked(run_in_child(argv.data(), environment.data(), prepare), "run", argv[0]));
}

void Process::detach(const std::vector<std::string>& arguments, const Fd& inherited) {
  std::vector<char*> argv = pointers_to(arguments);
  argv.push_back(nullptr);
  checked(access(argv[0], X_OK), "run", argv[0]);
  const pid_t pid = run_in_child(argv.data(), environ, [&] { fcntl(inherited.get(), F_SETFD, 0); });
  TEMP_FAILURE_RETRY(waitpid(checked(pid, "run", argv[0]), nullptr, 0));
}

Process Process::adopt(pid_t pid) {
  Process child(pid);
  child.tether_ = tether(pid);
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
    disown(pid_);
  }
}

void Process::signal(int number) const {
  // Once it is reaped, its id may be another process's.
  if (!end_) {
    kill(pid_, number);
  }
}

const std::optional<ProcessEnd>& Process::ended() {
  int status = SIGKILL;
  // One that died before it was adopted may have been buried.
  if (!end_ && waitpid(pid_, &status, WNOHANG) != 0) {
    disown(pid_);
    end_ = WIFSIGNALED(status) ? ProcessEnd{WTERMSIG(status)} : ProcessEnd{0, WEXITSTATUS(status)};
  }
  return end_;
}

bool Process::stopped() const {
  siginfo_t info{};
  return !end_ && waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

void take_orphans() {
  checked(prctl(PR_SET_CHILD_SUBREAPER, 1), "become", "the parent of orphans");
}

void bury_orphans() {
  const std::scoped_lock lock(owned_mutex);
  siginfo_t info{};
  while (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0 &&
         !owned.contains(info.si_pid) && getpgid(info.si_pid) != getpgrp()) {
    waitpid(std::exchange(info.si_pid, 0), nullptr, 0);
  }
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
