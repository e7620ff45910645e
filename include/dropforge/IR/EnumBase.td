// How the enums of the dialect are declared.

#ifndef DROPFORGE_IR_ENUMBASE_TD
#define DROPFORGE_IR_ENUMBASE_TD

include "mlir/IR/EnumAttr.td"

// Each case is a C++ name and the keyword that the IR shows. Cases are numbered from 0.
class DF_Enum<string name, string summary, list<list<string>> cases>
    : I32Enum<name, summary, !foreach(i, !range(cases),
        I32EnumCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::dropforge";
}

// An enum that is an op's argument. It is stored as an integer, so the dialect need not know it, and
// changing it rebuilds only the files that use it.
class DF_OpEnum<string name, string summary, list<list<string>> cases>
    : I32EnumAttr<name, summary, !foreach(i, !range(cases),
        I32EnumAttrCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::dropforge";
}

#endif
