# Writes OUTPUT, which defines page_template() as FOLDER's report.html with the style and the scripts inside.
file(READ ${FOLDER}/report.html page)
file(READ ${FOLDER}/report.css style)
set(script "")
foreach(name IN ITEMS common graph table details charts main)
  file(READ ${FOLDER}/${name}.js text)
  string(APPEND script "${text}")
endforeach()
string(REPLACE "/*STYLE*/" "${style}" page "${page}")
string(REPLACE "/*SCRIPT*/" "${script}" page "${page}")
file(WRITE ${OUTPUT} "#include \"inspect/page.h\"

std::string_view kiln::inspect::page_template() { return R\"kiln_page(${page})kiln_page\"; }
")
