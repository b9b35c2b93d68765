--- Scratch buffers and their windows.
local M = {}

local namespace = vim.api.nvim_create_namespace("hermesd")

---@param name string
---@return integer buf
function M.buffer(name)
  name = "hermesd://" .. name
  for _, stale in ipairs(vim.api.nvim_list_bufs()) do
    if vim.api.nvim_buf_get_name(stale) == name then
      vim.api.nvim_buf_delete(stale, { force = true })
    end
  end
  local buf = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buf, name)
  vim.bo[buf].formatlistpat = [[^\s*\([-*+│┃✓✗◐○]\|\d\+\.\) ]] -- Wrapped lines start after these.
  return buf
end

--- Makes a window one for prose.
---@param win integer
function M.plain(win)
  for name, value in pairs({
    number = false,
    relativenumber = false,
    list = false,
    spell = false,
    cursorline = false,
    foldenable = false,
    wrap = true,
    linebreak = true,
    breakindent = true,
    breakindentopt = "list:-1",
    smoothscroll = true,
    scrolloff = 0,
    signcolumn = "no",
    foldcolumn = "0",
    colorcolumn = "",
    statuscolumn = " ",
    fillchars = "eob: ",
    winfixbuf = true,
  }) do
    vim.wo[win][0][name] = value
  end
end

--- Replaces the buffer from a line on. Lines that are the same are left alone, and so is the cursor on them.
---@param buf integer
---@param first integer From 0.
---@param rows hermesd.Row[]
function M.draw(buf, first, rows)
  local lines, old, same = {}, vim.api.nvim_buf_get_lines(buf, first, -1, false), 0
  for index, row in ipairs(rows) do
    lines[index] = ""
    for _, piece in ipairs(row) do
      lines[index] = lines[index] .. piece[1]
    end
  end
  while lines[same + 1] and lines[same + 1] == old[same + 1] do
    same = same + 1
  end
  vim.api.nvim_buf_clear_namespace(buf, namespace, first, -1)
  vim.bo[buf].undolevels, vim.bo[buf].modifiable = -1, true
  vim.api.nvim_buf_set_lines(buf, first + same, -1, false, vim.list_slice(lines, same + 1))
  vim.bo[buf].modifiable = false
  for index, row in ipairs(rows) do
    local column = 0
    for _, piece in ipairs(row) do
      if piece[2] then
        local mark = { end_col = column + #piece[1], hl_group = "Hermesd" .. piece[2] }
        if column == 0 and (piece[1]:find("│") or piece[1]:find("┃")) and row[2] then
          mark.virt_text, mark.virt_text_win_col = { { piece[1], mark.hl_group } }, 0
          mark.virt_text_repeat_linebreak = true
        end
        vim.api.nvim_buf_set_extmark(buf, namespace, first + index - 1, column, mark)
      end
      column = column + #piece[1]
    end
  end
end

---@param row hermesd.Row
---@return string bar The row as a 'winbar', in which no text is taken for an expression.
function M.bar(row)
  local bar = ""
  for _, piece in ipairs(row) do
    local text = piece[1]:gsub("%c", " "):gsub("%%", "%%%%")
    bar = bar .. (piece[2] and ("%%#Hermesd%s#%s%%*"):format(piece[2], text) or text)
  end
  return bar
end

---@param description string
---@param action function
---@param ... any Its arguments.
---@return [string, function] key
function M.key(description, action, ...)
  local arguments = { ... }
  return {
    description,
    function()
      action(unpack(arguments))
    end,
  }
end

---@param buf integer
---@param keys table<string, [string, function|string]> By key, a description and an action.
function M.map(buf, keys)
  for key, action in pairs(keys) do
    vim.keymap.set("n", key, action[2], { buffer = buf, nowait = true, desc = action[1] })
  end
end

return M
