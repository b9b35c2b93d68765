-- A user of stock Neovim fixes ruff's complaint about a line that is not saved. Arguments: hermesd, ruff, the file.
local hermesd, ruff, path = unpack(arg)

local function wait(what, check)
  assert(vim.wait(60000, check, 20), "Timed out waiting for " .. what)
end

local function from(source)
  return vim.tbl_filter(function(diagnostic)
    return diagnostic.source == source
  end, vim.diagnostic.get(0))
end

local function act(title)
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return vim.startswith(action.title, title)
    end,
  })
end

local finished = false
local show = vim.lsp.handlers["window/showMessage"]
vim.lsp.handlers["window/showMessage"] = function(error, params, ...)
  finished = finished or params.message == "hermesd: Fixed."
  return show(error, params, ...)
end

vim.cmd.edit(path)
vim.lsp.start({ name = "ruff", cmd = { ruff, "server" }, root_dir = vim.fs.dirname(path) })
vim.lsp.start({ name = "hermesd", cmd = { hermesd, "--lsp" }, root_dir = vim.fs.dirname(path) })
wait("both servers", function()
  return #vim.lsp.get_clients({ bufnr = 0 }) == 2
end)

vim.api.nvim_buf_set_lines(0, -1, -1, true, { 'print("😀", sise)' })
wait("ruff", function()
  return #from("Ruff") == 1
end)
vim.api.nvim_win_set_cursor(0, { from("Ruff")[1].lnum + 1, from("Ruff")[1].col })
act("hermesd: Fix")
wait("the pending hunk", function()
  return #from("hermesd") == 1
end)
act("hermesd: Accept hunk")
wait("the end of the turn", function()
  return finished and #vim.diagnostic.get(0) == 0
end)

assert(vim.bo.modified)
vim.cmd.write(path .. ".buffer")
