// Prints what `queryNodeSupport` says about each node of a model, for node-support.test.
//
//   node-support-test MODEL NODE-COUNT [cuda]

#include "dropforge/Compiler.h"

#include <iostream>

using namespace dropforge;

int main(int count, char **arguments) {
  if (count < 3)
    return 2;
  CompileOptions options;
  options.target = count > 3 ? TargetOption::Cuda : TargetOption::Cpu;
  for (size_t position = 0; position < std::stoul(arguments[2]); ++position) {
    NodeSupport support = queryNodeSupport({arguments[1]}, position, options);
    std::cout << position << ": ";
    if (!support.reason) {
      std::cout << "supported\n";
      continue;
    }
    std::cout << getCodeName(support.reason->code);
    for (const FixIt &fix : support.reason->fixes) {
      std::cout << ", set " << getOptionName(fix.option);
      for (const std::string &value : fix.values)
        std::cout << ' ' << value;
    }
    std::cout << '\n';
  }
}
