// The PTX interpreter's parser, control flow and memory accesses. PtxArithmetic.cpp has the rest.

#include "test/cuda/stand_in/Ptx.h"

#include "test/cuda/stand_in/StandIn.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

namespace standin {
namespace {

using Words = std::vector<std::string>;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  for (size_t start = 0;
       (start = text.find_first_not_of(separators, start)) != std::string_view::npos;) {
    size_t end = std::min(text.find_first_of(separators, start), text.size());
    words.emplace_back(text.substr(start, end - start));
    start = end;
  }
  return words;
}

bool isType(const std::string &word) {
  return word == "pred" ||
         (word.size() > 1 && std::strchr("bfsu", word[0]) && std::isdigit(word[1]));
}

size_t getBytes(const std::string &type) { return std::stoul(type.substr(1)) / 8; }

/// The name and the bytes of a declaration such as `.global .align 4 .b8 table[2] = {1, 2}`.
std::pair<std::string, std::vector<char>> parseArray(std::string_view line) {
  Words words = split(line, " \t,[]={};");
  auto name = std::ranges::find_if(words, [](auto &word) { return isType(word.substr(1)); }) + 1;
  size_t bytes = getBytes(name[-1].substr(1));
  std::vector<char> data(bytes * std::stoul(name[1]));
  for (auto value = name + 2; value != words.end(); ++value) {
    uint64_t bits = std::stoull(*value, nullptr, 0);
    std::memcpy(&data[(value - name - 2) * bytes], &bits, bytes);
  }
  return {*name, data};
}

class KernelParser {
public:
  KernelParser(const Program &program, Kernel &kernel) : program(program), kernel(kernel) {
    kernel.registerCount = Kernel::FirstParameter;
  }

  void parse(std::string_view line) {
    Words words = split(line, " \t,{}[];");
    if (words.empty() || words[0] == ")" || words[0] == ".reg" || words[0] == ".pragma")
      return;
    if (words[0] == ".param") {
      require(words[1] == ".u64", "the stand-in takes only parameters of 64 bits");
      ++kernel.parameterCount;
      parseOperand(words.back());
    } else if (words[0] == ".local") {
      auto [name, bytes] = parseArray(line);
      registers[name] = Kernel::LocalMemory;
      kernel.localBytes = bytes.size();
    } else if (words[0].ends_with(':')) {
      *findLabel(words[0].substr(0, words[0].size() - 1)) = kernel.code.size();
    } else if (words[0].starts_with('@')) {
      bool isNegated = words[0][1] == '!';
      Operand condition = parseOperand(words[0].substr(1 + isNegated));
      kernel.code.emplace_back(
          [=, action = decode({words.begin() + 1, words.end()}, line)](Thread &thread) {
            if ((condition.read(thread) & 1) != isNegated)
              action(thread);
          });
    } else {
      Action action = decode(words, line);
      kernel.code.push_back(std::move(action));
    }
  }

private:
  /// A label's position is shared, so that a branch can be decoded before its target is known.
  std::shared_ptr<size_t> findLabel(const std::string &name) {
    return labels.try_emplace(name, std::make_shared<size_t>(SIZE_MAX)).first->second;
  }

  Operand parseOperand(const std::string &word) {
    if (word.starts_with("0f") || word.starts_with("0d"))
      return {0, std::stoull(word.substr(2), nullptr, 16)};
    if (std::isdigit(word[0]) || word[0] == '-')
      return {0, std::stoull(word, nullptr, 0)};
    size_t plus = word.find('+');
    std::string name = word.substr(0, plus);
    uint64_t offset = plus == std::string::npos ? 0 : std::stoull(word.substr(plus + 1));
    if (auto table = program.tables.find(name); table != program.tables.end())
      return {0, uintptr_t(table->second.data()) + offset};
    auto [found, isNew] = registers.try_emplace(name, kernel.registerCount);
    kernel.registerCount += isNew;
    return {found->second, offset};
  }

  Action decode(const Words &words, std::string_view line) {
    Words parts = split(words[0], ".");
    if (parts[0] == "bra")
      return [target = findLabel(words[1])](Thread &thread) { thread.next = *target; };
    if (parts[0] == "ret")
      return [](Thread &thread) { thread.state = Thread::Done; };
    if (parts[0] == "bar")
      return [](Thread &thread) { thread.state = Thread::Waiting; };

    Statement statement = {parts[0], {}, {}, {}, line.find('{') < line.find(',')};
    for (const std::string &part : parts)
      (isType(part) ? statement.types : statement.modifiers).push_back(part);
    for (size_t index = 1; index < words.size(); ++index)
      statement.operands.push_back(parseOperand(words[index].substr(0, words[index].find('|'))));
    if (parts[0] == "ld" || parts[0] == "st")
      return decodeAccess(statement);
    return parts[0] == "shfl" ? decodeShuffle(statement) : decodeArithmetic(statement);
  }

  /// A shuffle becomes two actions with a wait after each: all threads publish their values, and
  /// then each reads its partner's.
  Action decodeShuffle(const Statement &statement) {
    require(statement.has("bfly"), "the stand-in has only butterfly shuffles");
    kernel.code.emplace_back([value = statement.operands[1]](Thread &thread) {
      thread.shuffled = value.read(thread);
      thread.state = Thread::Waiting;
    });
    return [result = statement.operands[0], bits = statement.operands[2]](Thread &thread) {
      thread.registers[result.index] =
          (*thread.warp)[(thread.lane ^ bits.read(thread)) % 32]->shuffled;
      thread.state = Thread::Waiting;
    };
  }

  Action decodeAccess(const Statement &statement) {
    bool isLoad = statement.opcode == "ld", isSigned = statement.types[0][0] == 's';
    std::vector<Operand> values = statement.operands;
    Operand address = isLoad ? values.back() : values.front();
    values.erase(isLoad ? values.end() - 1 : values.begin());
    size_t bytes = getBytes(statement.types[0]), unused = 64 - 8 * bytes;
    auto extend = [=](uint64_t bits) {
      return isSigned ? uint64_t(int64_t(bits << unused) >> unused) : bits;
    };
    if (statement.has("param"))
      return [=](Thread &thread) {
        thread.registers[values[0].index] =
            extend(thread.registers[address.index] >> 8 * address.offset);
      };

    return [=, &program = program](Thread &thread) {
      char *data =
          find(program, thread, std::bit_cast<char *>(address.read(thread)), bytes * values.size());
      for (const Operand &value : values) {
        uint64_t bits = isLoad ? 0 : value.read(thread);
        std::memcpy(isLoad ? static_cast<void *>(&bits) : data,
                    isLoad ? data : static_cast<void *>(&bits), bytes);
        if (isLoad)
          thread.registers[value.index] = extend(bits);
        data += bytes;
      }
    };
  }

  /// The host's view of an address in the thread's local memory, a table, or device memory.
  static char *find(const Program &program, const Thread &thread, char *address, size_t size) {
    auto holds = [&](const std::vector<char> &bytes) {
      return size <= bytes.size() &&
             uintptr_t(address) - uintptr_t(bytes.data()) <= bytes.size() - size;
    };
    bool isOwn = holds(thread.local) || std::ranges::any_of(program.tables, [&](auto &table) {
                   return holds(table.second);
                 });
    return isOwn ? address : toHostView(address, size, size);
  }

  const Program &program;
  Kernel &kernel;
  std::map<std::string, size_t> registers = {{"%tid.x", Kernel::ThreadNumber},
                                             {"%ctaid.x", Kernel::BlockNumber},
                                             {"%ntid.x", Kernel::BlockSize}};
  std::map<std::string, std::shared_ptr<size_t>> labels;
};

} // namespace

bool Statement::has(std::string_view modifier) const {
  return std::ranges::count(modifiers, modifier) > 0;
}

Program::Program(std::string_view text) {
  std::unique_ptr<KernelParser> parser;
  for (const std::string &whole : split(text, "\n"))
    for (const std::string &line : split(whole.substr(0, whole.find("//")), ";")) {
      if (line.starts_with(".visible .entry"))
        parser = std::make_unique<KernelParser>(*this, kernels[split(line, " (")[2]]);
      else if (line.starts_with(".global") || line.starts_with(".const"))
        tables.insert(parseArray(line));
      else if (parser)
        parser->parse(line);
      else
        require(line.find(".func") == std::string::npos, "the stand-in has no calls");
    }
}

/// Runs one warp at a time, and each of its threads up to the next shuffle or barrier. Warps and
/// threads run in descending order, so that a kernel cannot get away with relying on the usual one.
void Kernel::run(const std::vector<uint64_t> &parameters, unsigned blocks, unsigned threads) const {
  constexpr uint64_t uninitialized = 0xffeeddccffbbaa99;
  std::array<Thread, 32> members;
  std::array<Thread *, 32> warp = {};
  for (unsigned lane = 0; Thread &thread : members) {
    thread = {.registers = std::vector(registerCount, uninitialized),
              .local = std::vector<char>(localBytes),
              .warp = &warp,
              .lane = lane};
    warp[lane++] = &thread;
    thread.registers[0] = 0;
    thread.registers[BlockSize] = threads;
    thread.registers[LocalMemory] = uintptr_t(thread.local.data());
    std::ranges::copy(parameters, thread.registers.begin() + FirstParameter);
  }
  for (uint64_t first = uint64_t(blocks) * threads; first > 0;) {
    first -= 32;
    for (Thread &thread : members) {
      thread.registers[ThreadNumber] = first % threads + thread.lane;
      thread.registers[BlockNumber] = first / threads;
      thread.next = 0;
    }
    do {
      for (auto thread = members.rbegin(); thread != members.rend(); ++thread)
        for (thread->state = Thread::Running; thread->state == Thread::Running;)
          code.at(thread->next++)(*thread);
      for (const Thread &thread : members)
        require(thread.state == members[0].state &&
                    (thread.state == Thread::Done || thread.next == members[0].next),
                "the threads of a warp do not all reach one shuffle or barrier");
    } while (members[0].state == Thread::Waiting);
  }
}

} // namespace standin
