#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/ids.h"

namespace gloo::transport {
class Context;
class Device;
}  // namespace gloo::transport

namespace backstay::kernels::cpu {

// Starts Gloo's thread for TCP at a numeric address. Gloo writes with writev(2), so this also
// makes the process ignore SIGPIPE, unless it has a handler.
std::shared_ptr<gloo::transport::Device> start_gloo(const std::string& address);

// Gloo's TCP transport over sockets that are already connected, by rank, and that must outlive it.
// When a transfer is lost in a way that Gloo doesn't report to those who wait for it, Gloo's
// thread calls `on_lost`.
std::shared_ptr<gloo::transport::Context> adopt_sockets(
    const std::shared_ptr<gloo::transport::Device>& device, Rank self,
    const std::vector<Fd>& sockets, const std::function<void()>& on_lost);

}  // namespace backstay::kernels::cpu
