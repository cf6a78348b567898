#pragma once

#include "runtime/train/model/pass.h"
#include "runtime/train/model/wiring.h"
#include "runtime/train/random_keys.h"

namespace backstay::train {

// A norm of the residual stream, with its arrays.
struct Normalizer {
  // Its `out` is the rank's own rows of `normed`.
  kernels::Norm op;
  kernels::Array normed;
  kernels::Array weight_gradient;
  kernels::Array bias_gradient;
};

// The residual stream, and the ways onto and off it. Each tensor-parallel rank has the stream of
// its own rows, so leaving it gathers all rows, and joining it sums the ranks' terms.
class Residual {
 public:
  explicit Residual(Wiring& wiring);

  // What branches write: their terms in the forward pass, and in the backward pass their terms of
  // their input's gradient. A norm adds its own rows to the stream.
  kernels::Array branch() const { return branch_; }
  // The own rows of that, and of the stream's gradient.
  kernels::Array own_branch() const { return wiring_.own(branch_); }
  kernels::Array own_gradient() const { return wiring_.own(gradient_); }

  // `addend` and `before` make the stream, which the norm keeps in `sum`. `name` is a literal.
  Normalizer normalizer(const char* name, const ParameterMap::Affine& at, kernels::Array addend,
                        kernels::Array before, kernels::Array sum) const;

  // Otherwise the backward pass must leave again, since all rows would take too much memory.
  bool keeps_normed() const { return wiring_.options.layout.tensor == 1; }

  // `again` starts from the stream that the first time kept.
  void leave(const Pass& pass, const Normalizer& norm, bool again = false) const;
  // Takes branch(), and adds to the stream's gradient.
  void leave_backward(const Pass& pass, const Normalizer& norm) const;

  // Joining is these two, in this order. They work on branch().
  void sum_terms(const Pass& pass) const;
  void drop(const Pass& pass, std::int64_t layer, DropoutSite site) const;
  // And backwards. The first gives an array whose own rows are filled, and the second fills it.
  kernels::Array drop_backward(const Pass& pass, std::int64_t layer, DropoutSite site) const;
  void gather_rows(const Pass& pass, kernels::Array array) const;

 private:
  bool drop(const Pass& pass, std::int64_t layer, DropoutSite site, kernels::Array in,
            kernels::Array out) const;

  Wiring& wiring_;
  const kernels::Array branch_;
  const kernels::Array gradient_;
  const kernels::Array dropped_gradient_;
};

}  // namespace backstay::train
