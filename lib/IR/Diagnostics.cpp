#include "dropforge/IR/Diagnostics.h"

#include "dropforge/IR/Locations.h"
#include "lib/Support/OptionTable.h"

namespace dropforge {
namespace {

// Each item of metadata is a DictionaryAttr, with either the first key or all of the others.
constexpr StringLiteral codeKey = "df.code", optionKey = "df.option", valuesKey = "df.values",
                        isFixKey = "df.is_fix",
                        argumentKey = "df.argument"; // The argument that spells the option.

void addMetadata(Diagnostic &diagnostic, ArrayRef<NamedAttribute> entries) {
  Attribute item = DictionaryAttr::get(diagnostic.getLocation().getContext(), entries);
  diagnostic.getMetadata().emplace_back(item);
}

Diagnostic &addOption(Diagnostic &diagnostic, const OptionSetting &setting, bool isFix) {
  Builder builder(diagnostic.getLocation().getContext());
  addMetadata(diagnostic,
              {{optionKey, builder.getIndexAttr(int64_t(setting.option))},
               {valuesKey, builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(setting.values))},
               {isFixKey, builder.getBoolAttr(isFix)},
               {argumentKey, builder.getIndexAttr(int64_t(diagnostic.getArguments().size()))}});
  return diagnostic << spellAsField(setting);
}

FixIt readOption(DictionaryAttr item) {
  FixIt setting(OptionId(item.getAs<mlir::IntegerAttr>(optionKey).getInt()));
  for (StringRef value : item.getAs<ArrayAttr>(valuesKey).getAsValueRange<StringAttr>())
    setting.values.push_back(value.str());
  return setting;
}

Message::Severity convertSeverity(mlir::DiagnosticSeverity severity) {
  return severity == mlir::DiagnosticSeverity::Error     ? Message::Error
         : severity == mlir::DiagnosticSeverity::Warning ? Message::Warning
                                                         : Message::Remark;
}

} // namespace

Diagnostic &operator<<(Diagnostic &diagnostic, DiagnosticCode code) {
  Builder builder(diagnostic.getLocation().getContext());
  addMetadata(diagnostic, builder.getNamedAttr(codeKey, builder.getIndexAttr(int64_t(code))));
  return diagnostic;
}

Diagnostic &operator<<(Diagnostic &diagnostic, const OptionSetting &setting) {
  return addOption(diagnostic, setting, /*isFix=*/false);
}

Diagnostic &operator<<(Diagnostic &diagnostic, const FixIt &fix) {
  return addOption(diagnostic, fix, /*isFix=*/true);
}

std::string spellAsField(const OptionSetting &setting) {
  const OptionInfo &info = getOptionInfo(setting.option);
  std::string field = std::string("CompileOptions::") + info.field;
  if (info.kind == OptionKind::Switch)
    return field + (info.isOnByDefault() ? " = false" : " = true");
  if (setting.values.empty())
    return field;
  std::string values = llvm::join(llvm::map_range(setting.values, quote), ", ");
  return field + (info.isMap() ? " for " : " set to ") + values;
}

Message toMessage(Diagnostic &diagnostic, function_ref<std::string(const OptionSetting &)> spell) {
  Location location = diagnostic.getLocation();
  Message message = {convertSeverity(diagnostic.getSeverity()), "",
                     getNodeName(location).value_or("").str()};
  if (message.severity == Message::Remark)
    message.code = DiagnosticCode::PassDecision;

  auto parts =
      llvm::map_to_vector(diagnostic.getArguments(), [](const mlir::DiagnosticArgument &part) {
        std::string text;
        llvm::raw_string_ostream(text) << part;
        return text;
      });
  for (const mlir::DiagnosticArgument &metadata : diagnostic.getMetadata()) {
    bool isAttribute =
        metadata.getKind() == mlir::DiagnosticArgument::DiagnosticArgumentKind::Attribute;
    auto item = isAttribute ? dyn_cast<DictionaryAttr>(metadata.getAsAttribute()) : nullptr;
    if (item && item.contains(codeKey)) {
      message.code = DiagnosticCode(item.getAs<mlir::IntegerAttr>(codeKey).getInt());
    } else if (item && item.contains(optionKey)) {
      FixIt setting = readOption(item);
      parts[item.getAs<mlir::IntegerAttr>(argumentKey).getInt()] = spell(setting);
      if (item.getAs<mlir::BoolAttr>(isFixKey).getValue())
        message.fixes.push_back(setting);
    }
  }
  message.text = withLocation(location, llvm::join(parts, ""));
  return message;
}

} // namespace dropforge
