#pragma once

#include <coroutine>
#include <optional>
#include <utility>

namespace backstay::simulation {

template <class Result>
struct TaskResult {
  void return_value(Result value) { result = std::move(value); }
  Result take() { return std::move(*result); }

  std::optional<Result> result;
};

template <>
struct TaskResult<void> {
  void return_void() {}
  void take() {}
};

// A coroutine that stands for code that blocks. It begins when it is awaited or started.
template <class Result = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : TaskResult<Result> {
    struct Return : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    Return final_suspend() noexcept { return {}; }
    void unhandled_exception() { throw; }

    std::coroutine_handle<> caller = std::noop_coroutine();
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) {
      handle_.destroy();
    }
  }

  void start() { handle_.resume(); }

  bool await_ready() const { return false; }
  std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    return handle_;
  }
  Result await_resume() { return handle_.promise().take(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace backstay::simulation
