--- Shows a message, cut to one line: a longer one would stop Neovim at a hit-enter prompt.
---@param text string
---@param level? integer
return function(text, level)
  local line, room = "hermesd: " .. text:gsub("%s+", " "), math.max(vim.v.echospace, 20)
  if vim.fn.strdisplaywidth(line) > room then
    line = vim.fn.matchstr(line, ([[^.*\%%<%dv]]):format(room)) .. "…"
  end
  vim.notify(line, level)
end
