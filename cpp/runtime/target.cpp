#include "runtime/target.hpp"

#include <atomic>
#include <stdexcept>

#include "simd/cpu.hpp"

namespace thalweg {

#ifdef THALWEG_X86
namespace avx512 {
extern const KernelTable kTable;
}
namespace avx2 {
extern const KernelTable kTable;
}
namespace baseline {
extern const KernelTable kTable;
}
#else
namespace neon {
extern const KernelTable kTable;
}
#endif

namespace {

std::atomic<const KernelTable*> chosen{nullptr};

std::vector<const KernelTable*> supported_tables() {
  std::vector<const KernelTable*> tables;
#ifdef THALWEG_X86
  if (cpu_has_avx512()) tables.push_back(&avx512::kTable);
  if (cpu_has_avx2()) tables.push_back(&avx2::kTable);
  tables.push_back(&baseline::kTable);
#else
  tables.push_back(&neon::kTable);
#endif
  return tables;
}

template <class Entry>
Index find(const Entry* entries, Index count, std::string_view name) {
  for (Index i = 0; i < count; ++i) {
    if (name == entries[i].name) return i;
  }
  throw std::invalid_argument("there is no kernel named " + std::string(name));
}

}  // namespace

std::vector<std::string> supported_targets() {
  std::vector<std::string> names;
  for (const KernelTable* table : supported_tables()) names.emplace_back(table->name);
  return names;
}

void choose_target(std::string_view name) {
  std::string offered;
  for (const KernelTable* table : supported_tables()) {
    if (name.empty() || name == table->name) {
      chosen = table;
      return;
    }
    offered += (offered.empty() ? "" : ", ") + std::string(table->name);
  }
  throw std::invalid_argument("THALWEG_SIMD=" + std::string(name) +
                              " is not a target of this CPU, which has: " + offered);
}

const KernelTable& kernel_table() { return *chosen.load(std::memory_order_relaxed); }

Index find_loss(std::string_view name) {
  return find(kernels<double>().losses, kernels<double>().loss_count, name);
}

Index find_rule(std::string_view name) {
  return find(kernels<double>().rules, kernels<double>().rule_count, name);
}

}  // namespace thalweg
