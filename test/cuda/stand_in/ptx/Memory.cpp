// Loads, stores and atomic operations, with checks of alignment, bounds and races.

#include "dropforge/abi.h"
#include "test/cuda/stand_in/ptx/Statement.h"

#include <cstring>

namespace standin::ptx {
namespace {

/// The memory that one instruction accesses in each active lane of a warp.
struct Places {
  std::array<Bits, 32> addresses;
  std::array<char *, 32> data;
  Mask shared = 0;
  /// The lanes whose memory no other thread can change, or in which races are allowed.
  Mask unwatched = 0;
};

/// The address operand of an instruction, and what it accesses there.
class Accessor {
public:
  Accessor(const Statement &statement, Operand base, size_t size)
      : base(base), offset(statement.offset), size(size),
        space(statement.has("global")   ? Space::Global
              : statement.has("shared") ? Space::Shared
              : statement.has("local")  ? Space::Local
              : statement.has("const")  ? Space::Constant
              : statement.has("param")  ? Space::Parameter
                                        : Space::Generic),
        writes(!statement.opcode.starts_with("ld")),
        isSynchronizing(
            (statement.opcode == "ld" || statement.opcode == "st") &&
            (statement.has("relaxed") || statement.has("acquire") || statement.has("release"))) {}

  void locate(const Warp &warp, Places &places, Mask lanes) const {
    const Lanes &bases = warp.read(base);
    Bits lowest = UINT64_MAX, highest = 0, anyBits = 0;
    forEachLane(lanes, [&](unsigned lane) {
      Bits address = places.addresses[lane] = bases[lane] + offset;
      lowest = std::min(lowest, address);
      highest = std::max(highest, address);
      anyBits |= address;
    });
    require((anyBits & (size - 1)) == 0, "an address is misaligned");
    // Allocations and variables lie at least a page apart, so nearby addresses need only one check.
    if (highest - lowest < 4096)
      return locateRange(warp, places, lanes, lowest, highest);
    forEachLane(lanes, [&](unsigned lane) {
      locateRange(warp, places, 1U << lane, places.addresses[lane], places.addresses[lane]);
    });
  }

  void record(const Warp &warp, const Places &places, unsigned lane, Access access) const {
    Launch &launch = *warp.launch;
    if (!launch.races || isSynchronizing || places.unwatched >> lane & 1)
      return;
    // Any thread may report a failed check.
    if (places.addresses[lane] - launch.fault >= sizeof(DfFault))
      launch.races->record(access, places.shared >> lane & 1, places.addresses[lane], size,
                           warp.firstThread + lane, warp.position);
  }

private:
  /// Locates the accesses of `lanes`, which must all lie in one allocation or variable.
  void locateRange(const Warp &warp, Places &places, Mask lanes, Bits lowest, Bits highest) const {
    Launch &launch = *warp.launch;
    char *data = nullptr;
    size_t threadStride = 0, index = lowest / Variable::window - 1;
    if (lowest >= Variable::lastWindow) {
      require(space == Space::Global || space == Space::Generic,
              "an address lies outside the instruction's state space");
      data = toHostView(std::bit_cast<void *>(lowest), highest - lowest + size);
    } else {
      require(index < launch.function.variables.size(), "an access lies outside every variable");
      const Variable &variable = launch.function.variables[index];
      Bits start = variable.getAddress(index);
      if (lowest < start || highest + size > start + variable.size)
        throw Violation("an access lies outside the variable " + variable.name);
      require(space == variable.space || space == Space::Generic,
              "an address lies outside the instruction's state space");
      require(!writes || variable.space == Space::Shared || variable.space == Space::Local,
              "a store goes to a parameter or a table");
      data = getStorage(launch, variable) + (lowest - start);
      threadStride = variable.space == Space::Local ? launch.function.localBytes : 0;
      (variable.space == Space::Shared ? places.shared : places.unwatched) |= lanes;
    }
    forEachLane(lanes, [&](unsigned lane) {
      places.data[lane] =
          data + (places.addresses[lane] - lowest) + (warp.firstThread + lane) * threadStride;
    });
  }

  static char *getStorage(Launch &launch, const Variable &variable) {
    switch (variable.space) {
    case Space::Shared:
      return launch.shared.data() + variable.offset;
    case Space::Local:
      return launch.local.data() + variable.offset;
    case Space::Parameter:
      return const_cast<char *>(reinterpret_cast<const char *>(launch.arguments.data())) +
             variable.offset;
    default:
      return const_cast<char *>(variable.initializer.data());
    }
  }

  Operand base;
  Bits offset;
  size_t size;
  Space space;
  bool writes, isSynchronizing;
};

template <typename Element>
Element loadElement(const char *data) {
  Element element;
  std::memcpy(&element, data, sizeof element);
  return element;
}

/// Visits the active lanes in the launch's order, which decides what conflicting stores leave.
void forEachLaneInOrder(const Warp &warp, auto visit) {
  for (unsigned lane : warp.launch->laneOrder)
    if (warp.active >> lane & 1)
      visit(lane);
}

template <typename Element>
Action decodeLoad(const Statement &statement) {
  std::vector<Operand> results(statement.operands.begin(), statement.operands.end() - 1);
  Accessor accessor(statement, statement.operands.back(), sizeof(Element) * results.size());
  Access access = statement.has("nc") ? Access::NonCoherentLoad : Access::Load;
  // A load of a parameter by its name is made for one lane and broadcast.
  if (statement.has("param") && statement.operands.back().constant)
    return [=, type = statement.types[0]](Warp &warp) {
      Places places;
      accessor.locate(warp, places, 1);
      for (size_t index = 0; index < results.size(); ++index) {
        Bits value = type.extend(loadElement<Element>(places.data[0] + index * sizeof(Element)));
        warp.write(results[index], [=](unsigned) { return value; });
      }
    };
  return [=, type = statement.types[0]](Warp &warp) {
    Places places;
    accessor.locate(warp, places, warp.active);
    forEachLane(warp.active & ~places.unwatched,
                [&](unsigned lane) { accessor.record(warp, places, lane, access); });
    for (size_t index = 0; index < results.size(); ++index)
      warp.write(results[index], [&](unsigned lane) {
        return type.extend(loadElement<Element>(places.data[lane] + index * sizeof(Element)));
      });
  };
}

template <typename Element>
Action decodeStore(const Statement &statement) {
  std::vector<Operand> values(statement.operands.begin() + 1, statement.operands.end());
  Accessor accessor(statement, statement.operands[0], sizeof(Element) * values.size());
  return [=](Warp &warp) {
    Places places;
    accessor.locate(warp, places, warp.active);
    forEachLaneInOrder(warp, [&](unsigned lane) {
      bool changes = false;
      char *data = places.data[lane];
      for (Operand value : values) {
        auto element = Element(warp.read(value)[lane]);
        changes |= element != loadElement<Element>(data);
        std::memcpy(data, &element, sizeof element);
        data += sizeof element;
      }
      accessor.record(warp, places, lane, changes ? Access::Store : Access::RepeatedStore);
    });
  };
}

/// An `atom` returns the old value, and a `red` returns nothing. The stand-in has neither for
/// floats, whose sums would depend on the order of the threads.
template <typename Element>
Action decodeAtomic(const Statement &statement) {
  require(!statement.types[0].isFloat(), "an atomic operation on floats is not deterministic");
  bool returns = statement.opcode == "atom";
  Accessor accessor(statement, statement.operands[returns], sizeof(Element));
  auto combine = statement.has("cas") ? nullptr : decodeCombiner(statement);
  return [=, at = statement.operands](Warp &warp) {
    Places places;
    accessor.locate(warp, places, warp.active);
    forEachLaneInOrder(warp, [&](unsigned lane) {
      accessor.record(warp, places, lane, Access::Atomic);
      auto old = loadElement<Element>(places.data[lane]);
      auto value = Element(warp.read(at.back())[lane]);
      Element updated = combine                                  ? combine(old, value)
                        : old == Element(warp.read(at[2])[lane]) ? value
                                                                 : old;
      std::memcpy(places.data[lane], &updated, sizeof updated);
      if (returns)
        warp.registers[at[0].index][lane] = old;
    });
  };
}

template <typename Element>
Action decodeAccessOf(const Statement &statement) {
  return statement.opcode.starts_with("ld") ? decodeLoad<Element>(statement)
         : statement.opcode == "st"         ? decodeStore<Element>(statement)
                                            : decodeAtomic<Element>(statement);
}

} // namespace

Action decodeAccess(const Statement &statement) {
  // The parser has split a register of 128 bits into two.
  unsigned width = statement.types.at(0).width;
  if (width == 128) {
    Statement halves = statement;
    halves.types[0].width = 64;
    require(statement.opcode != "atom", "the stand-in has no atomic operations on 128 bits");
    return decodeAccess(halves);
  }
  return width == 8    ? decodeAccessOf<uint8_t>(statement)
         : width == 16 ? decodeAccessOf<uint16_t>(statement)
         : width == 32 ? decodeAccessOf<uint32_t>(statement)
                       : decodeAccessOf<uint64_t>(statement);
}

} // namespace standin::ptx
