// Parses a PTX module, as LLVM lays it out, into decoded kernels.

#include "test/cuda/stand_in/Ptx.h"
#include "test/cuda/stand_in/ptx/Statement.h"

#include <charconv>
#include <cstring>
#include <span>

namespace standin::ptx {
namespace {

using Word = std::string_view;
using Words = std::vector<Word>;
using Variables = std::map<std::string, Variable, std::less<>>;

Words split(Word text, Word separators) {
  std::array<bool, 256> separates = {};
  for (unsigned char separator : separators)
    separates[separator] = true;
  Words words;
  words.reserve(8);
  for (size_t start = 0, end = 0; start < text.size(); start = ++end) {
    while (end < text.size() && !separates[uint8_t(text[end])])
      ++end;
    if (end > start)
      words.push_back(text.substr(start, end - start));
  }
  return words;
}

/// Parses an integer, or the bits of a float such as `0f3F800000`.
Bits parseNumber(Word word) {
  if (word.starts_with('-'))
    return -parseNumber(word.substr(1));
  bool isHex = word.size() > 2 && word[0] == '0' && std::isalpha(word[1]);
  Bits value = 0;
  auto result = std::from_chars(word.data() + (isHex ? 2 : 0), word.data() + word.size(), value,
                                isHex ? 16 : 10);
  require(result.ec == std::errc(), "a number is malformed");
  return value;
}

std::optional<Type> parseType(Word word) {
  if (word == "pred")
    return Type{Type::Unsigned, 1, false};
  size_t digits = word.starts_with("bf") ? 2 : 1;
  if (word.size() <= digits || !std::strchr("bfsu", word[0]) || !std::isdigit(word[digits]))
    return std::nullopt;
  return Type{digits == 2      ? Type::BFloat
              : word[0] == 'f' ? Type::Float
              : word[0] == 's' ? Type::Signed
                               : Type::Unsigned,
              unsigned(parseNumber(word.substr(digits))), word.ends_with("x2")};
}

/// Parses a declaration such as `.global .align 4 .b8 table[2] = {1, 2}`, if `words` are one.
std::optional<Variable> parseVariable(std::span<const Word> words) {
  static const std::map<Word, Space> spaces = {{".global", Space::Global},
                                               {".const", Space::Constant},
                                               {".shared", Space::Shared},
                                               {".local", Space::Local},
                                               {".param", Space::Parameter}};
  require(words[0] != ".extern", "the stand-in has no external variables or functions");
  if (words[0] == ".visible" || words[0] == ".weak")
    words = words.subspan(1);
  auto space = spaces.find(words[0]);
  if (space == spaces.end())
    return std::nullopt;
  auto type =
      std::ranges::find_if(words, [](Word word) { return parseType(word.substr(1)).has_value(); });
  auto name = std::find_if(type, words.end(),
                           [](Word word) { return !std::strchr(".0123456789", word[0]); });
  require(name != words.end(), "a declaration is malformed");
  auto equals = std::ranges::find(words, "=");
  size_t bytes = parseType(type->substr(1))->width / 8;
  Variable variable = {.name = std::string(*name),
                       .space = space->second,
                       .size = bytes * (name + 1 == equals ? 1 : parseNumber(name[1])),
                       .alignment = words[1] == ".align" ? parseNumber(words[2]) : bytes,
                       .initializer = {}};
  require(variable.size < Variable::window / 2, "a variable is too large for the stand-in");
  if (variable.space == Space::Global || variable.space == Space::Constant)
    variable.initializer.resize(variable.size);
  for (ptrdiff_t index = 1; index < words.end() - equals; ++index) {
    Bits value = parseNumber(equals[index]);
    std::memcpy(&variable.initializer.at((index - 1) * bytes), &value, bytes);
  }
  return variable;
}

class FunctionParser {
public:
  FunctionParser(Function &function, const Variables &globals)
      : function(function), globals(globals) {}

  void parse(Words words, Word text) {
    if (words[0].ends_with(':')) {
      Word label = words[0].substr(0, words[0].size() - 1);
      words.erase(words.begin());
      if (!words.empty() && words[0] == ".branchtargets") {
        openList = &branchLists[label];
        words.erase(words.begin());
      } else {
        labels[label] = function.code.size();
      }
      if (words.empty())
        return;
    }
    if (openList && words[0].starts_with('$'))
      openList->insert(openList->end(), words.begin(), words.end());
    else if (words[0].starts_with('.'))
      parseDirective(words);
    else
      parseInstruction(words, text);
  }

  /// Resolves the labels, which a branch may name before they are defined.
  void finish() {
    function.code.push_back({.kind = Instruction::Exit, .text = "the end of the kernel"});
    for (auto [position, label] : branches) {
      Instruction &branch = function.code[position];
      for (Word target : branch.operand ? branchLists.at(label) : Words{label})
        branch.targets.push_back(labels.at(target));
    }
    require(function.sharedBytes <= 48 << 10, "a kernel has over 48 KiB of static shared memory");
  }

private:
  void parseDirective(const Words &words) {
    if (words[0] == ".reqntid" || words[0] == ".maxntid") {
      unsigned threads = 1;
      for (Word size : std::span(words).subspan(1))
        threads *= parseNumber(size);
      (words[0] == ".reqntid" ? function.requiredThreads : function.maxThreads) = threads;
    } else if (words[0] == ".reg") {
      for (Word name : std::span(words).subspan(2))
        if (!name.ends_with('>') && registers.try_emplace(name, function.registerCount).second)
          ++function.registerCount;
    } else if (std::optional<Variable> variable = parseVariable(words)) {
      if (variable->space == Space::Parameter) {
        variable->offset = function.argumentBytes;
        function.argumentBytes += (variable->size + 7) / 8 * 8;
        function.parameters.push_back(*variable);
        if (!function.faultOffset && std::ranges::count(words, ".ptr") > 0)
          function.faultOffset = variable->offset;
      }
      declared[variable->name] = *variable;
    }
  }

  Operand getConstant(Bits value) {
    auto [found, isNew] = function.constants.try_emplace(value);
    if (isNew)
      found->second.fill(value);
    return {.constant = &found->second};
  }

  /// Gives a variable its storage and its window when the code first names it.
  Bits getAddress(Word name) {
    auto [found, isNew] = windows.try_emplace(name, function.variables.size());
    if (isNew) {
      const Variables &scope = declared.contains(name) ? declared : globals;
      require(scope.contains(name), "an operand is unknown to the stand-in");
      Variable &variable = function.variables.emplace_back(scope.find(name)->second);
      if (variable.space == Space::Shared || variable.space == Space::Local) {
        size_t &used = variable.space == Space::Shared ? function.sharedBytes : function.localBytes;
        variable.offset = used;
        used += variable.size;
      }
    }
    return function.variables[found->second].getAddress(found->second);
  }

  Operand parseOperand(Word word) {
    if (std::isdigit(word[0]) || word[0] == '-')
      return getConstant(parseNumber(word));
    if (auto found = registers.find(word); found != registers.end())
      return {found->second};
    if (word == "_" || (word[0] == '%' && std::isdigit(word.back()))) {
      registers[word] = function.registerCount;
      function.registerCount += word.starts_with("%rq") ? 2 : 1;
      return {registers[word]};
    }
    if (word[0] != '%')
      return word == "WARP_SZ" ? getConstant(32) : getConstant(getAddress(word));
    if (word.ends_with(".y") || word.ends_with(".z"))
      return getConstant(word.starts_with("%n"));
    return {.constant = &getLaneConstants().at(word)};
  }

  /// The special registers that depend only on the lane.
  static const std::map<Word, Lanes> &getLaneConstants() {
    static const auto constants = [] {
      std::map<Word, Lanes> all;
      for (Bits lane = 0; lane < 32; ++lane) {
        Bits own = Bits(1) << lane;
        all["%laneid"][lane] = lane;
        all["%lanemask_eq"][lane] = own;
        all["%lanemask_lt"][lane] = own - 1;
        all["%lanemask_le"][lane] = 2 * own - 1;
        all["%lanemask_ge"][lane] = -own;
        all["%lanemask_gt"][lane] = -2 * own;
      }
      return all;
    }();
    return constants;
  }

  void parseOperands(Statement &statement, std::span<const Word> words) {
    for (Word word : words) {
      if (size_t plus = word.find('+'); plus != Word::npos) {
        statement.offset = parseNumber(word.substr(plus + 1));
        word = word.substr(0, plus);
      }
      if (size_t bar = word.find('|'); bar != Word::npos) {
        statement.secondResult = parseOperand(word.substr(bar + 1));
        word = word.substr(0, bar);
      }
      statement.operands.push_back(parseOperand(word));
      if (word.starts_with("%rq"))
        statement.operands.push_back({statement.operands.back().index + 1});
    }
    // The last operand of an access with a cache hint is the policy.
    if (statement.has("L2::cache_hint"))
      statement.operands.pop_back();
  }

  void parseInstruction(std::span<const Word> words, Word text) {
    Instruction instruction = {.text = std::string(text.substr(text.find(words[0])))};
    std::erase(instruction.text, '\t');
    if (words[0].starts_with('@')) {
      instruction.negatesGuard = words[0][1] == '!';
      instruction.guard = parseOperand(words[0].substr(1 + instruction.negatesGuard));
      words = words.subspan(1);
    }
    Words parts = split(words[0], ".");
    Statement statement = {.opcode = parts[0], .startsWithList = text.rfind('{') < text.find(',')};
    for (Word part : std::span(parts).subspan(1))
      if (std::optional<Type> type = parseType(part))
        statement.types.push_back(*type);
      else
        statement.modifiers.push_back(part == "shared::cta" ? "shared" : part);
    if (statement.opcode == "bra" || statement.opcode == "brx") {
      instruction.kind = Instruction::Branch;
      if (statement.opcode == "brx")
        instruction.operand = parseOperand(words[1]);
      branches.emplace_back(function.code.size(), words.back());
    } else {
      parseOperands(statement, words.subspan(1));
      decode(statement, instruction);
    }
    function.code.push_back(std::move(instruction));
  }

  static void decode(const Statement &statement, Instruction &instruction) {
    auto isOneOf = [&](auto... opcodes) { return ((statement.opcode == opcodes) || ...); };
    if (isOneOf("ret", "exit")) {
      instruction.kind = Instruction::Exit;
    } else if (isOneOf("trap")) {
      instruction.action = [](Warp &) { throw Violation("the kernel traps"); };
    } else if (isOneOf("shfl", "vote", "match", "redux") || statement.has("warp")) {
      instruction.kind = Instruction::Collective;
      instruction.action = decodeCollective(statement);
      instruction.operand = statement.operands.back();
    } else if (isOneOf("bar", "barrier")) {
      require(statement.has("sync") && statement.operands.size() == 1,
              "the stand-in has only plain barriers for a whole block");
      instruction.kind = isPlanted("missing_barrier") ? Instruction::Plain : Instruction::Barrier;
      instruction.action = [](Warp &) {};
    } else if (isOneOf("fence", "membar")) {
      instruction.action = [spansBlocks = !statement.has("cta")](Warp &warp) {
        if (spansBlocks && warp.launch->races)
          warp.launch->races->passFence();
      };
    } else if (isOneOf("activemask")) {
      instruction.action = [result = statement.operands[0]](Warp &warp) {
        warp.write(result, [&](unsigned) { return warp.active; });
      };
    } else if (isOneOf("prefetch", "createpolicy")) {
      instruction.action = [](Warp &) {};
    } else if (isOneOf("ld", "ldu", "st", "atom", "red")) {
      instruction.action = decodeAccess(statement);
    } else if (statement.types.empty()) {
      Statement::refuse();
    } else if (isOneOf("mov", "selp") || std::ranges::none_of(statement.types, &Type::isFloat)) {
      instruction.action = decodeInteger(statement);
    } else {
      instruction.action = decodeFloat(statement);
    }
  }

  Function &function;
  const Variables &globals;
  Variables declared;
  std::unordered_map<Word, unsigned> registers = {{"%tid.x", ThreadId},
                                                  {"%warpid", WarpId},
                                                  {"%ctaid.x", BlockId},
                                                  {"%ntid.x", BlockSize},
                                                  {"%nctaid.x", GridSize}};
  std::map<Word, unsigned> windows, labels;
  std::vector<std::pair<size_t, Word>> branches;
  /// The `.branchtargets` of each `brx.idx`. A list goes on over the lines that follow it.
  std::map<Word, Words> branchLists;
  Words *openList = nullptr;
};

} // namespace
} // namespace standin::ptx

standin::Program::Program(std::string_view text) {
  using namespace ptx;
  Variables globals;
  std::optional<FunctionParser> parser;
  auto parse = [&](Word piece) {
    Words words = split(piece, " \t,{}[]()");
    if (words.empty())
      return;
    require(std::ranges::count(words, ".func") == 0, "the stand-in has no calls");
    if (auto entry = std::ranges::find(words, ".entry"); entry != words.end()) {
      auto &function = kernels[std::string(entry[1])].function = std::make_shared<Function>();
      function->name = entry[1];
      parser.emplace(*function, globals);
    } else if (parser) {
      parser->parse(std::move(words), piece);
    } else if (std::optional<Variable> variable = parseVariable(words)) {
      globals[variable->name] = *variable;
    }
  };
  // Braces also enclose lists and nested scopes, so only the outermost one ends a kernel.
  ptrdiff_t depth = 0;
  for (Word line : split(text, "\n")) {
    line = line.substr(0, line.find("//"));
    try {
      for (Word piece : split(line, ";"))
        parse(piece);
      depth += std::ranges::count(line, '{') - std::ranges::count(line, '}');
      if (parser && depth == 0 && line.find('}') != Word::npos) {
        parser->finish();
        parser.reset();
      }
    } catch (const std::exception &problem) {
      throw Violation(std::string(problem.what()) + ": " + std::string(line));
    }
  }
}
