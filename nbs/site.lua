-- The site's Pandoc filter. It reads each page after nbdev has processed it and Quarto has turned its cells into divs.
-- README.md gets only `insert_repository_text`.

local PROJECT_DIRECTORY = quarto.project.directory
local INPUT_PATH = pandoc.path.make_relative(quarto.doc.input_file, PROJECT_DIRECTORY):gsub("\\", "/")

local function read_project_file(path)
  local file = io.open(pandoc.path.join({ PROJECT_DIRECTORY, path }))
  local text = file and file:read("a") or ""
  if file then file:close() end
  return text
end

-- nbdev writes nbdev.yml from pyproject.toml, where the address is `Repository` under [project.urls].
local REPOSITORY_URL = read_project_file("nbdev.yml"):match('repo%-url: "([^"]+)"')
local REPOSITORY_BRANCH = read_project_file("nbdev.yml"):match("repo%-branch: (%S+)")

-- `<!-- repository: Markdown that holds {url} -->` is shown only if the repository's address is set.
local function insert_repository_text(element)
  local text = element.text:match("^<!%-%-%s*repository:%s*(.-)%s*%-%->%s*$")
  if not text then return nil end
  if not REPOSITORY_URL then return {} end
  local blocks = pandoc.read((text:gsub("{url}", { ["{url}"] = REPOSITORY_URL })), "markdown").blocks
  return element.t == "RawInline" and pandoc.utils.blocks_to_inlines(blocks) or blocks
end

local function has_class(block, class)
  return block.t == "Div" and block.classes:includes(class)
end

-- Moves the `Markdown(...)` outputs that end a cell out of it, so that they are ordinary prose.
local function unwrap_markdown_outputs(cell)
  if not has_class(cell, "cell") then return nil end
  local prose = pandoc.Blocks({})
  while #cell.content > 0 and has_class(cell.content[#cell.content], "cell-output-markdown") do
    prose = cell.content:remove().content .. prose
  end
  return #cell.content > 0 and pandoc.Blocks({ cell }) .. prose or prose
end

-- A paragraph that starts with **Figure.** or **Table.** is a caption, and the alt text of the last cell's images.
local function mark_captions(blocks)
  local output_index = nil
  for index, block in ipairs(blocks) do
    local first = block.t == "Para" and block.content[1]
    local label = first and first.t == "Strong" and pandoc.utils.stringify(first)
    if label == "Figure." or label == "Table." then
      local function set_alt_text(image)
        image.attributes.alt = pandoc.utils.stringify(block):sub(#label + 2)
        return image
      end
      if output_index then blocks[output_index] = blocks[output_index]:walk({ Image = set_alt_text }) end
      blocks[index], output_index = pandoc.Div(block, { class = "output-caption" }), nil
    elseif has_class(block, "cell") then
      output_index = index
    end
  end
  return blocks
end

-- Moves the section "Findings" before the first level-2 heading. Pandoc builds the table of contents afterwards.
local function move_findings_first(blocks)
  local introduction, findings, other_sections = pandoc.Blocks({}), pandoc.Blocks({}), pandoc.Blocks({})
  local destination = introduction
  for _, block in ipairs(blocks) do
    if block.t == "Header" and block.level == 2 then
      destination = pandoc.utils.stringify(block) == "Findings" and findings or other_sections
    end
    destination:insert(block)
  end
  return introduction .. findings .. other_sections
end

-- Cuts a docstring at its first section. The reference shows the whole of it.
local function shorten_docstring(docstring)
  local summary = docstring
  for _, title in ipairs({ "Args:", "Attributes:", "Returns:", "Raises:", "Examples:", ":meta private:" }) do
    summary = summary:gsub("%s*\n *" .. title .. "\n.*", "")
  end
  if summary == docstring then return nil end
  return '"""' .. summary .. (summary:find("\n") and docstring:match("\n *$") or "") .. '"""'
end

-- The names that this page defines for itself, which are not the library's even if they are spelled alike.
local is_page_local = {}

local function shorten_docstrings(code)
  if not code.classes:includes("cell-code") then return nil end
  local text = code.text:gsub('"""(.-)"""', shorten_docstring)
  if text == code.text then
    for keyword, name in ("\n" .. text):gmatch("\n(%l+) ([%w_]+)") do
      is_page_local[name] = is_page_local[name] or keyword == "def" or keyword == "class"
    end
  end
  code.text = text
  return code
end

local has_anchor = {}
for anchor in read_project_file("801_api.ipynb"):gmatch("{#(sf%.[%w_.]+)}") do
  has_anchor[anchor] = true
end

-- Without `sf.`, a single lower-case word such as `solve` may be anything, and `double_well` is also an experiment.
local function link_public_name(code)
  local anchor = code.text:gsub("%(%)$", "")
  if anchor:find("[%u_]") and anchor ~= "double_well" and not is_page_local[anchor:match("^[%w_]*")] then
    anchor = has_anchor[anchor] and anchor or "sf." .. anchor
  end
  if has_anchor[anchor] then return pandoc.Link(code, "/api.html#" .. anchor), false end
end

local function skip_children(element)
  return element, false
end

-- `make docs` copies the original notebooks and settings.ini to /notebooks.
local function make_notebook_links()
  local links = {
    ('<a href="/notebooks/%s" download>Download this notebook</a>'):format(INPUT_PATH),
    '<a href="/notebooks/settings.ini" download>settings.ini</a>',
    '<a href="/settings.html#running-a-downloaded-notebook">How to run it</a>',
  }
  if REPOSITORY_URL then
    table.insert(links, ('<a href="%s/blob/%s/nbs/%s">Source</a>'):format(REPOSITORY_URL, REPOSITORY_BRANCH, INPUT_PATH))
  end
  return pandoc.RawBlock("html", '<nav class="notebook-links" aria-label="Notebook">' .. table.concat(links) .. "</nav>")
end

function Pandoc(document)
  document = document:walk({ RawBlock = insert_repository_text, RawInline = insert_repository_text })
  if not quarto.doc.is_format("html:js") then return document end
  local blocks = document.blocks
    :walk({ Div = unwrap_markdown_outputs, CodeBlock = shorten_docstrings })
    :walk({ Blocks = mark_captions })
    :walk({ traverse = "topdown", Header = skip_children, Link = skip_children, Code = link_public_name })
  document.blocks = INPUT_PATH:find("^experiments/") and move_findings_first(blocks) or blocks
  document.blocks:insert(1, make_notebook_links())
  return document
end
