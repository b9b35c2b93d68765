--- The buffer that shows the conversation. Only what has changed is drawn again.
local panel = require("hermesd.panel")
local render = require("hermesd.render")
local talk = require("hermesd.conversation")

local M = {}

local buf = -1
---@type hermesd.Block[]
local drawn = {}
---@type hermesd.Block
local NOTHING = { rows = {} }

---@return hermesd.Block[]
local function blocks()
  local all, request = {}, talk.requests[1]
  local asking = request and talk.calls[(request.params.toolCall or request.params).toolCallId]
  for index, item in ipairs(talk.items) do
    item.block = item.block or render.item(item, talk.items[index - 1])
    -- The request stands in for the card of its call.
    all[index] = item == asking and not item.plan and NOTHING or item.block
  end
  all[1] = all[1] or render.WELCOME
  table.insert(all, render.footer(talk))
  if request then
    request.block = request.block or render.request(request)
    table.insert(all, request.block)
  end
  return all
end

--- Each message is parsed alone, so that an open fence cannot run on, and no character of a command is concealed.
---@param regions integer[][][]
local function highlight(regions)
  local ok, parser = pcall(vim.treesitter.get_parser, buf, "markdown")
  if not ok or not parser then
    return
  elseif not regions[1] then
    return vim.treesitter.stop(buf)
  end
  ---@diagnostic disable-next-line: invisible
  parser:set_included_regions(regions)
  if not vim.treesitter.highlighter.active[buf] then
    vim.treesitter.start(buf, "markdown")
  end
end

--- Scrolls each window to the end.
---@param windows? integer[]
function M.follow(windows)
  for _, win in ipairs(windows or vim.fn.win_findbuf(buf)) do
    vim.api.nvim_win_call(win, function()
      local last = vim.fn.line("$")
      vim.fn.winrestview({ lnum = last, col = math.max(#vim.fn.getline(last) - 1, 0) })
      if vim.fn.line("w0") > 1 and vim.fn.mode() ~= "t" then
        vim.cmd("normal! zb")
      end
    end)
  end
end

function M.draw()
  if not vim.api.nvim_buf_is_loaded(buf) then
    return
  end
  local following, views = {}, {}
  for _, win in ipairs(vim.fn.win_findbuf(buf)) do
    local selecting = win == vim.api.nvim_get_current_win() and vim.fn.mode() ~= "n"
    if vim.fn.line(".", win) == vim.fn.line("$", win) and not selecting then
      table.insert(following, win)
    else
      views[win] = vim.api.nvim_win_call(win, vim.fn.winsaveview)
    end
  end
  local now, line, first, rows, regions = blocks(), 0, nil, {}, {}
  for index, block in ipairs(now) do
    first = first or block ~= drawn[index] and line or nil
    if first then
      vim.list_extend(rows, block.rows)
    end
    if block.markdown and block.markdown <= #block.rows then
      table.insert(regions, { { line + block.markdown - 1, 0, line + #block.rows, 0 } })
    end
    line = line + #block.rows
  end
  drawn = now
  panel.draw(buf, first or line, rows)
  highlight(regions)
  M.follow(following)
  for win, view in pairs(views) do
    vim.api.nvim_win_call(win, function()
      vim.fn.winrestview(view)
    end)
  end
end

---@return hermesd.Item?
function M.item_at_cursor()
  local line = vim.fn.line(".")
  for _, block in ipairs(drawn) do
    line = line - #block.rows
    if line <= 0 then
      return block.item
    end
  end
end

local function fold()
  local item = M.item_at_cursor()
  if item then
    item.open, item.block = not item.open, nil
    M.draw()
  end
end

---@return integer buf
---@return boolean is_new
function M.buffer()
  if vim.api.nvim_buf_is_loaded(buf) then
    return buf, false
  end
  buf, drawn = panel.buffer("chat"), {}
  panel.map(buf, { ["<CR>"] = { "Fold or unfold", fold }, za = { "Fold or unfold", fold } })
  return buf, true
end

return M
