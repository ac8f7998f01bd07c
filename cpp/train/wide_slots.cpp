// A record's stamp is the bits of an integer: its column's slot, plus a base that grows from chunk
// to chunk. So stamps never need clearing, and finding a slot reads no memory but the record.
#include "train/wide_slots.hpp"

#include <bit>
#include <cmath>

namespace thalweg {
namespace {

struct Cursor {
  double* stamps;
  Index width;  // between stamps
  std::uint64_t base;
  std::uint64_t count;  // of slots
  std::uint32_t batch;  // counting from one
  Tally* tallies;
  Revisit* revisits;  // the end of the list
};

// Has no branches, as they could not be predicted. If it were inlined, the compiler would keep its
// variables in memory.
template <class Value, class Position>
[[gnu::noinline]] void assign_row(const Value* values, const Position* indices, Index size,
                                  Position* slots, Cursor& cursor) {
  Cursor at = cursor;
  for (Index entry = 0; entry < size; ++entry) {
    const Index column = indices[entry];
    double& stamp = at.stamps[column * at.width];
    // An earlier chunk's slot wraps around to a high one.
    const std::uint64_t slot = std::min(std::bit_cast<std::uint64_t>(stamp) - at.base, at.count);
    at.count += static_cast<std::uint64_t>(slot == at.count);
    stamp = std::bit_cast<double>(slot + at.base);
    slots[entry] = static_cast<Position>(slot);

    const double magnitude = std::abs(static_cast<double>(values[entry]));
    Tally& tally = at.tallies[slot];
    *at.revisits = {static_cast<std::uint32_t>(slot), tally.met};
    // Zero, for a new column, wraps around too.
    at.revisits += static_cast<Index>(tally.met - 1 < at.batch - 1);
    tally = {tally.count + static_cast<double>(magnitude > 0),
             tally.squares + magnitude * magnitude, std::max(tally.peak, magnitude), at.batch,
             static_cast<std::uint32_t>(column)};
  }
  cursor = at;
}

}  // namespace

template <class Value, class Position>
Dataset WideSlots::assign_as(const Dataset& data, Index batch, const WideRecords& records,
                             std::vector<Position>& slots, Member& member) {
  // How many rows ahead a row's entries are prefetched, and then their records.
  constexpr Index kEntriesAhead = 6;
  constexpr Index kRecordsAhead = 2;
  const auto* values = static_cast<const Value*>(data.x.values);
  const auto* starts = static_cast<const Position*>(data.x.starts);
  const auto* indices = static_cast<const Position*>(data.x.indices);
  // The first entry of the row at this position, and its number of entries.
  const auto entries_at = [&](Index position) -> std::pair<Index, Index> {
    if (position < 0 || position >= data.rows) return {0, 0};
    const Index row = data.subset[position];
    return {starts[row], starts[row + 1] - starts[row]};
  };

  // The intercept's stamp is the highest that any column can have.
  double& highest = records.intercepts()[WideRecords::kStamp];
  const std::uint64_t base = std::bit_cast<std::uint64_t>(highest) + 1;
  highest = std::bit_cast<double>(base + data.x.entries);
  Cursor cursor{.stamps = records.fields + WideRecords::kStamp,
                .width = WideRecords::width(records.outputs),
                .base = base,
                .count = 0,
                .batch = 0,
                .tallies = nullptr,
                .revisits = with_room(revisits, data.x.entries + 1)};
  with_room(slots, data.x.entries);
  first_slots.clear();
  first_revisits.clear();
  const auto mark_batch = [&] {
    first_slots.push_back(static_cast<Index>(cursor.count));
    first_revisits.push_back(cursor.revisits - revisits.data());
    cursor.batch += 1;
  };
  Index cleared = 0;
  for (Index position = -kEntriesAhead; position < data.rows; ++position) {
    const auto [far, far_size] = entries_at(position + kEntriesAhead);
    prefetch_range(indices + far, far_size + kCacheLine / Index{sizeof(Position)});
    prefetch_range(values + far, far_size + kCacheLine / Index{sizeof(Value)});
    const auto [near, near_size] = entries_at(position + kRecordsAhead);
    for (Index entry = near; entry < near + near_size; ++entry) {
      prefetch_range(cursor.stamps + indices[entry] * cursor.width, 1);
    }
    if (position < 0) continue;
    if (position % batch == 0) mark_batch();
    const auto [first, size] = entries_at(position);
    const Index needed = std::max(static_cast<Index>(cursor.count) + size, cleared);
    cursor.tallies = with_room(tallies, needed);
    std::fill(cursor.tallies + cleared, cursor.tallies + needed, Tally{});
    cleared = needed;
    assign_row(values + first, indices + first, size, slots.data() + first, cursor);
    member.spend(8 * (size + 1));
  }
  mark_batch();
  Dataset compact = data;
  compact.x.indices = slots.data();
  compact.x.columns = static_cast<Index>(cursor.count);
  return compact;
}

Dataset WideSlots::assign(const Dataset& data, Index batch, const WideRecords& records,
                          Member& member) {
  const auto with = [&](auto& slots) {
    return data.x.is_double() ? assign_as<double>(data, batch, records, slots, member)
                              : assign_as<float>(data, batch, records, slots, member);
  };
  return data.x.wide_indices ? with(wide_slots_) : with(narrow_slots_);
}

}  // namespace thalweg
