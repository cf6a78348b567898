#pragma once

#include <list>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "ckpt/secret.h"
#include "runtime/coordinator/office.h"
#include "runtime/doctor/doctor.h"

namespace backstay::doctor {

// The doctors of a job's nodes. They find each other as agents do, by a lease in a store, and all
// talk through its holder, who is number 0. All make the same calls in the same order. A call
// throws Error if a node is lost.
class Meeting {
 public:
  // Waits for `options.nodes` doctors, and after the join timeout goes on with those that came.
  Meeting(const DoctorOptions& options, ckpt::Store& store, ckpt::Secret secret);

  int index() const { return index_; }
  int size() const { return static_cast<int>(hosts_.size()); }
  const std::vector<std::string>& hosts() const { return hosts_; }
  const ckpt::Secret& secret() const { return secret_; }
  // Why the last node that couldn't be reached couldn't, if there was one.
  const std::string& obstacle() const { return obstacle_; }

  // Every node's value for number 0, and nothing for the others.
  std::vector<nlohmann::json> gather(const nlohmann::json& own);
  // Number 0's value.
  nlohmann::json broadcast(const nlohmann::json& value);
  std::vector<nlohmann::json> all_gather(const nlohmann::json& own);

 private:
  struct Link {
    Link(Fd connected, const ckpt::Secret& secret, ckpt::TrustedSocket::Side side,
         const std::string& peer);
    void send(const nlohmann::json& message);
    nlohmann::json receive();

    Fd socket;
    ckpt::TrustedSocket trusted;
    std::string host;
  };

  // These return false if the meeting is to be elsewhere.
  bool attend(const coordinator::Epoch& holder);
  bool chair(const coordinator::Office::Lease& lease);
  void admit(const Fd& listener);

  const DoctorOptions& options_;
  coordinator::Office office_;
  ckpt::Secret secret_;
  Instant deadline_;
  int index_ = 0;
  std::vector<std::string> hosts_;
  std::string obstacle_;
  // To all the others, or else to number 0.
  std::list<Link> links_;
};

}  // namespace backstay::doctor
