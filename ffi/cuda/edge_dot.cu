#include <bit>

#include "cuda/edges.h"
#include "cuda/kernels.h"

namespace maskops::cuda {
namespace {

using enum Graph::Operand;

template <class T>
MASKOPS_DEVICE T from_lane(T value, int distance) {
  if constexpr (kIsComplex<T>) {
    return {from_lane(value.re, distance), from_lane(value.im, distance)};
  } else {
    return __shfl_xor_sync(kAllLanes, value, distance);
  }
}

struct Ends {
  End senders, receivers;
};

// A team of 2^team_bits lanes shares each product. `products` has a row for each edge.
template <class P, class Value = Arithmetic<typename P::Element>>
MASKOPS_KERNEL dot_rows(Value* out, Grid products, int64_t width, int team_bits,
                        MASKOPS_CONSTANT Ends ends) {
  const int team = 1 << team_bits, member = threadIdx.x & (team - 1);
  const int64_t threads = products.points << team_bits, row = products.columns * width;
  // Whole warps, since every lane takes part in a shuffle.
  for (int64_t thread : thread_share((threads + kWarp - 1) & -kWarp)) {
    const int64_t product = thread >> team_bits;
    Value total = {};
    if (thread < threads) {
      const auto [edge, head] = products(product);
      const int64_t sender = ends.senders.id(edge), receiver = ends.receivers.id(edge);
      if (ends.senders.names_node(sender) && ends.receivers.names_node(receiver)) {
        const int64_t left = ends.senders.starts(edge) + sender * row + head * width;
        const int64_t right = ends.receivers.starts(edge) + receiver * row + head * width;
        for (int64_t column = member * P::kSize; column < width; column += team * P::kSize) {
          const P a = P::load(ends.senders.nodes, left + column);
          const P b = P::load(ends.receivers.nodes, right + column);
#pragma unroll
          for (int lane = 0; lane < P::kSize; ++lane) {
            total = total + convert<Value>(a.lanes[lane]) * convert<Value>(b.lanes[lane]);
          }
        }
      }
    }
    for (int distance = team / 2; distance > 0; distance /= 2) {
      total = total + from_lane(total, distance);
    }
    if (thread < threads && member == 0) out[product] = total;
  }
}

}  // namespace

void edge_dot(const Call& call, Device& device) {
  const EdgeDotProblem p(call);
  if (p.edge_values.size == 0) return;
  const Space edges = edge_space(p);
  const Ends ends = {
      sender_end(p, edges, device),
      End(p.receivers, kReceivers, p.receiver_ids, kReceiverIds, p.receiver_count, edges, device)};
  const Grid products(edges.count(), p.heads);
  visit_inexact(p.senders.dtype, [&]<class T>(Tag<T>) {
    visit_row_pack<T>(has_packed_heads(p), [&]<class P>(Tag<P>) {
      const uint64_t packs = std::clamp<int64_t>(p.width / P::kSize, 1, kWarp);
      const int team_bits = int(std::bit_width(packs)) - 1;
      device.launch(dot_rows<P>, products.points << team_bits,
                    reinterpret_cast<Arithmetic<T>*>(p.edge_values.data), products, p.width,
                    team_bits, ends);
    });
  });
}

}  // namespace maskops::cuda
