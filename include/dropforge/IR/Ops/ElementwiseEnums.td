// The enums of the ops in Elementwise.td.

#ifndef DROPFORGE_IR_OPS_ELEMENTWISEENUMS_TD
#define DROPFORGE_IR_OPS_ELEMENTWISEENUMS_TD

include "dropforge/IR/EnumBase.td"

def DF_UnaryKind : DF_OpEnum<"UnaryKind", "a function of one element", [
    ["Not", "not"], ["Neg", "neg"], ["Abs", "abs"], ["Relu", "relu"], ["Floor", "floor"],
    ["Ceil", "ceil"], ["Sqrt", "sqrt"], ["Exp", "exp"], ["Log", "log"], ["Tanh", "tanh"],
    ["Sin", "sin"], ["Cos", "cos"], ["Erf", "erf"], ["Sigmoid", "sigmoid"], ["Gelu", "gelu"],
    ["GeluTanh", "gelu_tanh"], ["Softplus", "softplus"], ["Round", "round"], ["Sign", "sign"],
    ["Tan", "tan"], ["Asin", "asin"], ["Acos", "acos"], ["Atan", "atan"], ["Sinh", "sinh"],
    ["Cosh", "cosh"], ["Asinh", "asinh"], ["Acosh", "acosh"], ["Atanh", "atanh"]]>;

def DF_BinaryKind : DF_OpEnum<"BinaryKind", "a function of two elements", [
    ["Add", "add"], ["Sub", "sub"], ["Mul", "mul"], ["Div", "div"], ["Pow", "pow"],
    ["Min", "min"], ["Max", "max"], ["And", "and"], ["Or", "or"], ["Xor", "xor"],
    ["Rem", "rem"], ["ShiftLeft", "shift_left"], ["ShiftRight", "shift_right"]]>;

def DF_Predicate : DF_OpEnum<"Predicate", "a comparison",
    [["Eq", "eq"], ["Ne", "ne"], ["Lt", "lt"], ["Le", "le"]]>;

#endif
