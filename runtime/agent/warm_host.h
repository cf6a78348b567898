#pragma once

#include <deque>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "runtime/rank/channel.h"

namespace backstay::agent {

// A Python process that has imported PyTorch, and the copies of it that stand by to become ranks.
// They are this process's children. python/host.py is the other side. No call blocks.
class WarmHost {
 public:
  // One copy. It does nothing until it is given an order.
  struct Copy {
    Process process;
    rank::Channel channel;

    // It runs the script with these further variables and leading arguments.
    void become_rank(const std::vector<std::string>& settings,
                     const std::vector<std::string>& arguments, const Fd& socket,
                     const Outputs& outputs);
    // It serves a TCPStore.
    void become_store(const Fd& listener);
  };

  WarmHost(std::vector<std::string> command, std::vector<std::string> settings);

  // Takes in new copies, and starts the host again if it has died.
  void service();
  std::vector<int> sockets() const;
  // Why ranks must start cold after all. Empty while there is no reason.
  const std::string& refusal() const { return refusal_; }

  // Has at least so many copies made.
  void keep(int count);
  int available() const { return static_cast<int>(copies_.size()); }
  Copy take();

 private:
  void start();

  const std::vector<std::string> command_;
  const std::vector<std::string> settings_;
  std::optional<Process> host_;
  std::optional<rank::Channel> channel_;
  bool has_answered_ = false;
  std::string refusal_;
  // Our ends of the sockets of copies that have been asked for.
  std::deque<Fd> ordered_;
  std::list<Copy> copies_;
};

}  // namespace backstay::agent
