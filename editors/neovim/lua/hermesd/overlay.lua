--- Shows hunks over the text of a file's own buffer, which it never changes, and lends that buffer some keys.
local buffers = require("hermesd.buffers")

local M = {}

local namespace = vim.api.nvim_create_namespace("hermesd.inline")

---@param buf integer
---@param line integer From 1. Past the end, the rows go below the last line.
---@param rows [string, string][][]
local function rows_above(buf, line, rows)
  local count = vim.api.nvim_buf_line_count(buf)
  local row = math.max(math.min(line, count), 1) - 1
  vim.api.nvim_buf_set_extmark(buf, namespace, row, 0, { virt_lines = rows, virt_lines_above = line <= count })
end

---@param row hermesd.Row
---@return [string, string][]
local function chunks(row)
  return vim.tbl_map(function(piece)
    return { (piece[1]:gsub("%c", " ")), "Hermesd" .. (piece[2] or "Muted") }
  end, row)
end

---@param buf integer
---@param text string
---@param group string
---@return [string, string][][]
local function ghosts(buf, text, group)
  local tab = (" "):rep(vim.bo[buf].tabstop)
  return vim.tbl_map(function(line)
    return { { line:gsub("\t", tab) .. (" "):rep(vim.o.columns), group } }
  end, buffers.lines(text))
end

---@class hermesd.Patch
---@field span hermesd.Span The lines that it has in the buffer.
---@field above? string The text that those lines have replaced.
---@field below? string The text that would replace them.
---@field caption hermesd.Row[] Shown under it.

---@param buf integer
---@param patches hermesd.Patch[]
function M.draw(buf, patches)
  vim.api.nvim_buf_clear_namespace(buf, namespace, 0, -1)
  local count = vim.api.nvim_buf_line_count(buf)
  for _, patch in ipairs(patches) do
    local first, size = unpack(patch.span)
    local group = patch.above and "DiffAdd" or patch.below and "HermesdOld" or nil
    for line = math.max(first, 1), math.min(first + size - 1, count) do
      local sign = { sign_text = "┃", sign_hl_group = "HermesdWaiting", line_hl_group = group }
      vim.api.nvim_buf_set_extmark(buf, namespace, line - 1, 0, sign)
    end
    local above = ghosts(buf, patch.above or "", "HermesdOld")
    local below = vim.list_extend(ghosts(buf, patch.below or "", "DiffAdd"), vim.tbl_map(chunks, patch.caption))
    rows_above(buf, first, size == 0 and vim.list_extend(above, below) or above)
    rows_above(buf, first + size, size == 0 and {} or below)
  end
  -- Neovim does not scroll to rows that appear above the first line.
  for _, win in ipairs(patches[1] and patches[1].span[1] <= 1 and vim.fn.win_findbuf(buf) or {}) do
    vim.api.nvim_win_call(win, function()
      if vim.fn.line("w0") == 1 then
        vim.fn.winrestview({ topfill = vim.api.nvim_win_text_height(win, { end_row = 0 }).fill })
      end
    end)
  end
end

--- Maps keys in the buffer.
---@param buf integer
---@param keys table<string, [string, function]>
---@return fun() restore Gives the buffer its own mappings back.
function M.lend(buf, keys)
  local own = {}
  vim.api.nvim_buf_call(buf, function()
    for key, action in pairs(keys) do
      own[key] = vim.fn.maparg(key, "n", false, true)
      vim.keymap.set("n", key, action[2], { buffer = buf, desc = action[1] })
    end
  end)
  return function()
    for key, mapping in pairs(vim.api.nvim_buf_is_loaded(buf) and own or {}) do
      vim.api.nvim_buf_call(buf, function()
        pcall(vim.keymap.del, "n", key, { buffer = buf })
        if mapping.buffer == 1 then
          vim.fn.mapset(mapping)
        end
      end)
    end
  end
end

return M
