--- :checkhealth hermesd
local config = require("hermesd.config")

local M = {}

function M.check()
  vim.health.start("hermesd")
  local program, problem = config.program()
  if not program then
    return vim.health.error(problem --[[@as string]])
  end
  vim.health.ok("Program: " .. vim.fn.exepath(program))
  if pcall(vim.treesitter.language.inspect, "markdown") then
    vim.health.ok("The Markdown parser is installed")
  else
    vim.health.warn("No Markdown parser, so answers are plain text", "Install the parsers that come with Neovim.")
  end
  if vim.lsp.get_clients({ name = "hermesd" })[1] then
    vim.health.ok("The language server is attached")
  else
    vim.health.info(
      config.options.lsp and "The language server starts with the first file" or "The language server is off"
    )
  end

  vim.health.start("hermesd doctor")
  local done = vim.system({ program, "doctor" }, { env = { NO_COLOR = "1" } }):wait(30000)
  local said = vim.trim((done.stdout or "") .. (done.stderr or ""))
  if done.code == 0 then
    vim.health.ok("No problems\n" .. said)
  else
    vim.health.error("Problems found\n" .. said, ":Hermes setup chooses a model and stores its key.")
  end
end

return M
