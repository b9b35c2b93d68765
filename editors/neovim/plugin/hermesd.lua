if vim.g.loaded_hermesd then
  return
end
vim.g.loaded_hermesd = true
if vim.fn.has("nvim-0.11") == 0 then
  vim.notify("hermesd needs Neovim 0.11 or later.", vim.log.levels.ERROR)
  return
end

vim.api.nvim_create_user_command("Hermes", function(command)
  require("hermesd.command").run(command)
end, {
  desc = "Work with the hermesd coding agent",
  nargs = "*",
  range = true,
  complete = function(lead, line, column)
    return require("hermesd.command").complete(lead, line:sub(1, column))
  end,
})

for _, name in ipairs({
  "toggle",
  "add",
  "edit",
  "review",
  "changes",
  "accept",
  "reject",
  "stop",
  "new",
  "sessions",
  "model",
  "mode",
  "learned",
}) do
  vim.keymap.set("n", ("<Plug>(hermesd-%s)"):format(name), ("<Cmd>Hermes %s<CR>"):format(name))
end
vim.keymap.set("x", "<Plug>(hermesd-add)", ":Hermes add<CR>", { silent = true })
vim.keymap.set("x", "<Plug>(hermesd-edit)", ":Hermes edit<CR>")

local function link_highlights()
  for name, target in pairs({
    User = "Title",
    Agent = "Function",
    Muted = "Comment",
    Key = "Special",
    Done = "DiagnosticOk",
    Busy = "DiagnosticInfo",
    Waiting = "DiagnosticWarn",
    Failed = "DiagnosticError",
    Added = "Added",
    Removed = "Removed",
    Old = "DiffDelete",
  }) do
    vim.api.nvim_set_hl(0, "Hermesd" .. name, { link = target, default = true })
  end
end
link_highlights()

local group = vim.api.nvim_create_augroup("hermesd", {})
vim.api.nvim_create_autocmd("ColorScheme", { group = group, callback = link_highlights })
vim.api.nvim_create_autocmd({ "BufEnter", "BufReadPost" }, {
  group = group,
  callback = vim.schedule_wrap(function(event)
    require("hermesd.lsp").attach(event.buf)
  end),
})
