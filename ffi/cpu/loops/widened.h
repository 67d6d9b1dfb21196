// Reductions of half precision that convert a few updates at a time in L1, and pass them to the
// loops of f32.
#pragma once

#include "cpu/loops/lines.h"
#include "cpu/loops/reduce.h"

namespace maskops::cpu::MASKOPS_LEVEL {

inline constexpr int64_t kStagedFloats = kStagedBytes / sizeof(float);

// Writes a stage of the entries' half-precision sources as dense floats.
template <class T>
[[gnu::noinline]] void widen_stage(float* out, const Entries& entries, const char* source,
                                   int64_t column_step, Stage stage) {
  const T* halves = reinterpret_cast<const T*>(source) + stage.column * column_step;
  alignas(64) T dense[kStagedFloats];
  const bool has_dense_rows = column_step == 1 || stage.columns == 1;
  if (has_dense_rows && !entries.sources && entries.source_step == stage.columns) {
    halves += source_of(entries, stage.row);
  } else {
    int64_t sources[kMostEntries];
    for (int64_t i = 0; i < stage.rows; ++i) sources[i] = source_of(entries, stage.row + i);
    gather(sizeof(T), reinterpret_cast<char*>(dense), reinterpret_cast<const char*>(halves),
           sources, stage.rows, {nullptr, stage.columns, 1, column_step, 1, true});
    halves = dense;
  }
  to_floats(out, halves, stage.rows * stage.columns);
}

// As Combine. `Wide` is the same reduction of f32, which has the same accumulators.
template <class T, class Wide>
struct Widened {
  static void entries(char* data, const Entries& block, const RowLayout& rows) {
    alignas(64) float staged[kStagedFloats];
    for_stages(block.count, rows.width, kStagedFloats, [&](Stage stage) {
      widen_stage<T>(staged, block, rows.source, rows.source_step, stage);
      const Entries own = slice(block, stage.row, stage.row + stage.rows);
      combine_entries<Wide>(
          data + stage.column * rows.target_step * int64_t{sizeof(typename Wide::Acc)},
          {own.targets, nullptr, 0, stage.columns, own.count, own.raw},
          {reinterpret_cast<const char*>(staged), stage.columns, 1, rows.target_step,
           rows.target_scale, rows.far_targets, false, rows.has_runs, !rows.far_targets});
    });
  }

  static bool runs(char* data, const Runs& runs, const Entries& block, const RowLayout& rows) {
    const int64_t begin = runs.starts[0], end = runs.starts[runs.count], width = rows.width;
    if (!takes_runs<Wide>(width) || (end - begin) * width > kStagedFloats) return false;
    alignas(64) float staged[kRunLanes + kStagedFloats];
    memset(staged, 0, kRunLanes * sizeof(float));
    widen_stage<T>(staged + kRunLanes, block, rows.source, rows.source_step,
                   {begin, end - begin, 0, width});
    return combine_runs<Wide>(data, runs, {nullptr, nullptr, kRunLanes - begin * width, width, end},
                              {reinterpret_cast<const char*>(staged), width, 1});
  }

  static void lines(char* data, const Lines& block) {
    alignas(64) float staged[kStagedFloats];
    const Entries rows = {nullptr, nullptr, block.source.first, block.source.row_step};
    for_stages(block.rows, block.columns, kStagedFloats, [&](Stage stage) {
      widen_stage<T>(staged, rows, block.values, block.source.column_step, stage);
      const auto moved = [=](Ramp ramp) {
        ramp.first += stage.row * ramp.row_step + stage.column * ramp.column_step;
        return ramp;
      };
      Lines own = {stage.rows,          stage.columns,         block.index,
                   moved(block.target), {0, stage.columns, 1}, reinterpret_cast<char*>(staged)};
      own.index.ramp = moved(block.index.ramp);
      combine_lines<Wide>(data, own);
    });
  }
};

}  // namespace maskops::cpu::MASKOPS_LEVEL
