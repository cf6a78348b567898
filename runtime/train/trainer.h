#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "runtime/rank/client.h"
#include "runtime/train/bad_numbers.h"
#include "runtime/train/feed.h"
#include "runtime/train/model/model.h"
#include "runtime/train/optimizer/optimizer.h"
#include "runtime/train/parallel/traffic.h"
#include "runtime/train/stopwatch.h"

namespace backstay::train {

// One rank's arithmetic. It keeps working weights, gradients and activations, and its Optimizer has
// the lasting state. A step is compute() and then update(). After Disconnected, BadNumbers or what
// a mark threw, destroy the peers, flush() and resume().
class Trainer {
 public:
  // Does the set-up that doesn't depend on the rank. `options` are resolved, and `device` must
  // outlive this.
  Trainer(TrainOptions options, kernels::Device& device);
  ~Trainer();

  // Call once, before all that follows. Returns the layout of the rank's state. `publish` is called
  // from within the methods below, once for each draft that has checksums.
  ckpt::Layout place(Rank rank, Publish publish);

  // Goes on from `state`, or from the initial weights if that is empty. It must stay readable until
  // the next update() returns. It and the drafts lie in `slots`, which must outlive this.
  void resume(Bytes state, const std::vector<MutableBytes>& slots,
              std::vector<rank::Amendment> amendments = {});

  // Spoils one live weight during the next compute().
  void corrupt(std::optional<rank::Corruption> corruption) { corruption_ = corruption; }

  // Takes the gradients of a step, with the other ranks, and returns the loss's mean over all of
  // them. Throws BadNumbers, on every rank, as judge() does. Every rank
  // has published its previous draft before the collective that ends this.
  double compute(Step step, Peers& peers, const Mark& progress);
  // The part of the last compute() that waited for no peer, on a device that keeps time.
  std::optional<Seconds> device_time() const { return stopwatch_.read(); }
  // The learning rate and its like, for the step that is computed and not yet updated.
  std::map<std::string, double> figures(Step step) const;

  // Starts to write the state after the computed step, and its checksums if the draft has them. The
  // draft may be the previous state itself, and must stay readable until the next update() returns.
  void update(const rank::Draft& draft);

  // The mean loss on the split's first samples, with the other ranks. It changes no state.
  double evaluate(data::Split split, Peers& peers, const Mark& mark);
  bool has(data::Split split) const { return feed_.has(split); }

  // Publishes the last draft, if that is still to do. After this nothing writes to a slot.
  void flush() { optimizer_->keeper().flush(); }

  // A piece with the last computed gradients, before clipping, in the master weights' places.
  std::vector<float> gradient_shard();

 private:
  struct Part;

  Pass start_pass(data::Split split, std::int64_t batch, Peers& peers, const Mark& mark);
  void spoil_weight(rank::Corruption corruption);
  void checksum_weights();
  Share gather_shares(Peers& peers, const Mark& mark);
  double peak_rate(Step step) const { return rank::lr_of(step, amendments_, options_.lr.most); }

  const TrainOptions options_;
  kernels::Device& device_;
  Feed feed_;
  // One for each rank, on the device and on the host.
  const std::unique_ptr<kernels::Buffer> shares_;
  std::vector<Share> host_shares_;
  Share* own_share_ = nullptr;
  Share fresh_share_;
  double gradient_norm_ = 0;
  std::vector<rank::Amendment> amendments_;
  std::optional<rank::Corruption> corruption_;

  Seat seat_;
  std::unique_ptr<Part> part_;
  std::optional<Shard> shard_;
  std::unique_ptr<Optimizer> optimizer_;
  // Last, so that queued work ends before the memory that it uses goes.
  const std::unique_ptr<kernels::Stream> stream_;
  std::unique_ptr<Traffic> traffic_;
  Stopwatch stopwatch_{device_, *stream_};
};

}  // namespace backstay::train
