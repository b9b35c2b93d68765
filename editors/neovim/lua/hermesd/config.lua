--- The user's options, and how to run the program.
local M = {}

---@class hermesd.Options
---@field program? string The hermesd executable.
---@field lsp? boolean Whether to attach the language server to file buffers.
---@field side? "left"|"right" Where the chat opens.
---@field width? number The chat's width: columns, or a share of the screen if below 1.

---@type hermesd.Options
M.options = { lsp = true, side = "right", width = 0.4 }

--- The daemon pairs the chat's connection with the language server's by this id.
M.env = { HERMESD_EDITOR_ID = ("nvim-%d-%d"):format(vim.uv.os_getpid(), os.time()) }

local TYPES = { program = "string", lsp = "boolean", side = "string", width = "number" }

---@param options hermesd.Options
function M.set(options)
  for name, value in pairs(options) do
    if not TYPES[name] then
      error(("hermesd has no option %s. It has program, lsp, side and width."):format(name), 0)
    end
    vim.validate(name, value, TYPES[name])
  end
  M.options = vim.tbl_extend("force", M.options, options)
end

--- The option, else the program that `hermesd install neovim` recorded, else the one on PATH.
---@return string? path
---@return string? problem
function M.program()
  local program = M.options.program and vim.fs.normalize(M.options.program)
  if not program then
    local record = vim.api.nvim_get_runtime_file("hermesd-program", false)[1]
    local installed = record and vim.fn.readfile(record)[1]
    program = installed and vim.fn.executable(installed) == 1 and installed or "hermesd"
  end
  if vim.fn.executable(program) == 1 then
    return program
  end
  local fix = 'Run `hermesd install neovim` in a shell, or set its path: require("hermesd").setup({ program = "…" }).'
  return nil, ("The program %s was not found. %s"):format(program, fix)
end

return M
