#include "kernels/cuda/pack.cuh"
#include "kernels/cuda/run.h"

// A block makes one head's vector for one token, as a weighted sum of other tokens' vectors.
// Nothing is shared between blocks, so the weights are computed again wherever they are needed.
namespace backstay::kernels::cuda {
namespace {

// One query head at one token. Tokens count over the whole batch.
struct Query {
  std::int64_t token;
  std::int64_t head;
};

// Where an operator's vectors start, and the numbers that follow from them.
struct View {
  const Attention& op;

  __device__ std::int64_t position(std::int64_t token) const { return token % op.heads.sequence; }
  __device__ std::int64_t sharing() const { return op.heads.queries / op.heads.groups; }
  __device__ float scale() const { return 1 / sqrt(static_cast<float>(op.heads.size)); }

  __device__ std::int64_t query_at(Query query) const {
    return query.token * op.heads.row_width() + query.head * op.heads.size;
  }
  // The key and the value that a query head sees at a token.
  __device__ std::int64_t key_at(std::int64_t token, std::int64_t head) const {
    return query_at({token, op.heads.queries + head / sharing()});
  }
  __device__ std::int64_t value_at(std::int64_t token, std::int64_t head) const {
    return key_at(token, head) + op.heads.groups * op.heads.size;
  }
  __device__ std::int64_t out_at(Query query) const {
    return (query.token * op.heads.queries + query.head) * op.heads.size;
  }
  __device__ float& log_sum_exp(Query query) const {
    const std::int64_t sample = query.token / op.heads.sequence;
    return op.log_sum_exp[(sample * op.heads.queries + query.head) * op.heads.sequence +
                          position(query.token)];
  }

  __device__ float dot(Array left, std::int64_t left_at, Array right, std::int64_t right_at) const {
    float sum = 0;
    for (std::int64_t first = 0; first < op.heads.size; first += kPack) {
      const Columns at(first, op.heads.size);
      const Pack x = at.load(left, left_at);
      const Pack y = at.load(right, right_at);
      for_lanes([&](int i) { sum = fused(x[i], y[i], sum); });
    }
    return sum;
  }
  __device__ float score(Query query, std::int64_t token) const {
    return scale() * dot(op.qkv, query_at(query), op.qkv, key_at(token, query.head));
  }
  __device__ float probability(Query query, std::int64_t token) const {
    return exp(score(query, token) - log_sum_exp(query));
  }
  // What dropout multiplies that probability by.
  __device__ float kept(Query query, std::int64_t token) const {
    const std::int64_t sample = query.token / op.heads.sequence;
    return drop(mask_of(op.dropout, sample, query.head, position(query.token)), position(token), 1);
  }
  // The gradient of the product of a query and a key.
  __device__ float slope(Query query, std::int64_t token, Array out_gradient) const {
    const float own = dot(out_gradient, out_at(query), op.qkv, value_at(token, query.head));
    const float mean = dot(out_gradient, out_at(query), op.out, out_at(query));
    return scale() * probability(query, token) * (own * kept(query, token) - mean);
  }
};

struct Term {
  float weight;
  // Where its vector starts.
  std::int64_t at;
};

// Stores the sum of `count` weighted vectors of `from`. The block's threads first take a term each,
// and then a column each.
template <class MakeTerm>
__device__ void store_sum(Array from, std::int64_t count, std::int64_t size, Array to,
                          std::int64_t to_at, MakeTerm make_term) {
  __shared__ Term terms[kThreads];
  for (std::int64_t left = 0; left < size; left += kThreads) {
    const std::int64_t column = left + thread_in_block();
    float sum = 0;
    for (std::int64_t top = 0; top < count; top += kThreads) {
      if (top + thread_in_block() < count) {
        terms[thread_in_block()] = make_term(top + thread_in_block());
      }
      __syncthreads();
      for (int term = 0; column < size && term < kThreads && top + term < count; ++term) {
        sum = fused(terms[term].weight, load_one(from, terms[term].at + column), sum);
      }
      __syncthreads();
    }
    if (column < size) {
      store_one(sum, to, to_at + column);
    }
  }
}

__device__ Query own_query(const Heads& heads) {
  return {block_index() / heads.queries, block_index() % heads.queries};
}

__global__ void attend(Attention op) {
  const View view = {op};
  const Query query = own_query(op.heads);
  const std::int64_t seen = view.position(query.token) + 1;
  Powers own;
  for (std::int64_t back = thread_in_block(); back < seen; back += kThreads) {
    const float score = view.score(query, query.token - back);
    own.raise_to(score);
    own.add(score);
  }
  const Powers all = block_powers(own);
  if (thread_in_block() == 0) {
    view.log_sum_exp(query) = all.log_sum_exp();
  }
  store_sum(op.qkv, seen, op.heads.size, op.out, view.out_at(query), [&](std::int64_t back) {
    const std::int64_t token = query.token - back;
    return Term{exp(view.score(query, token) - all.most) / all.total * view.kept(query, token),
                view.value_at(token, query.head)};
  });
}

__global__ void query_gradient(Attention op, Array out_gradient, Array gradient) {
  const View view = {op};
  const Query query = own_query(op.heads);
  const std::int64_t seen = view.position(query.token) + 1;
  store_sum(op.qkv, seen, op.heads.size, gradient, view.query_at(query), [&](std::int64_t back) {
    const std::int64_t token = query.token - back;
    return Term{view.slope(query, token, out_gradient), view.key_at(token, query.head)};
  });
}

__global__ void key_and_value_gradients(Attention op, Array out_gradient, Array gradient) {
  const View view = {op};
  const std::int64_t size = op.heads.size;
  const std::int64_t token = block_index() / op.heads.groups;
  const std::int64_t head = block_index() % op.heads.groups * view.sharing();
  const std::int64_t readers = (op.heads.sequence - view.position(token)) * view.sharing();
  const auto reader = [&](std::int64_t index) {
    return Query{token + index / view.sharing(), head + index % view.sharing()};
  };
  store_sum(op.qkv, readers, size, gradient, view.key_at(token, head), [&](std::int64_t index) {
    return Term{view.slope(reader(index), token, out_gradient), view.query_at(reader(index))};
  });
  store_sum(
      out_gradient, readers, size, gradient, view.value_at(token, head), [&](std::int64_t index) {
        const Query query = reader(index);
        return Term{view.probability(query, token) * view.kept(query, token), view.out_at(query)};
      });
}

}  // namespace

void run(const Attention& op, Queue& queue) {
  launch(attend, op.heads.batch * op.heads.sequence * op.heads.queries, queue, op);
}

void run(const AttentionBackward& op, Queue& queue) {
  const Heads& heads = op.forward.heads;
  const std::int64_t tokens = heads.batch * heads.sequence;
  launch(query_gradient, tokens * heads.queries, queue, op.forward, op.out_gradient,
         op.qkv_gradient);
  launch(key_and_value_gradients, tokens * heads.groups, queue, op.forward, op.out_gradient,
         op.qkv_gradient);
}

}  // namespace backstay::kernels::cuda
