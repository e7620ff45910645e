#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_APPENDINPLACE
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct AppendInPlace : impl::AppendInPlaceBase<AppendInPlace> {
  void runOnOperation() override {}
};

} // namespace
} // namespace dropforge
