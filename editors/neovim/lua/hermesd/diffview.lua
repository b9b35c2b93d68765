--- Files with hunks in Neovim's diff mode, in a tab page of its own. Both sides are copies: nothing here writes a file.
local hunks = require("hermesd.hunks")
local panel = require("hermesd.panel")

local M = {}

local namespace = vim.api.nvim_create_namespace("hermesd.review")

---@class hermesd.Look How one file is shown.
---@field sides hermesd.Side[] The left one, and the right one.
---@field bars hermesd.Row[] Their titles.
---@field marks [string, string, string][] For each hunk, a sign, a label and their highlight group.
---@field title hermesd.Row That of the notes.
---@field notes hermesd.Row[]

---@class hermesd.DiffView
---@field files hermesd.File[]
---@field shown integer
---@field windows integer[] The two sides, then the notes.
---@field buffers integer[]
---@field closed? boolean
---@field private look fun(file: hermesd.File): hermesd.Look
---@field private sides hermesd.Side[]
---@field private path? string The file whose type the buffers have.
---@field private origin integer The window to go back to.
local View = {}
View.__index = View

function View:has_cursor()
  return not self.closed and vim.list_contains(self.windows, vim.api.nvim_get_current_win())
end

function View:close()
  if self.closed then
    return
  end
  local inside = self:has_cursor()
  self.closed = true
  for _, win in ipairs(self.windows) do
    pcall(vim.api.nvim_win_close, win, true)
  end
  if inside then
    vim.fn.win_gotoid(self.origin)
  end
end

---@param which integer
---@param path string
function View:draw_side(which, path)
  local lines = self.sides[which].lines
  if not vim.deep_equal(vim.api.nvim_buf_get_lines(0, 0, -1, true), lines[1] and lines or { "" }) then
    local levels, modifiable = vim.bo.undolevels, vim.bo.modifiable
    vim.bo.undolevels, vim.bo.modifiable = -1, true -- `u` must not bring back another file's text.
    vim.api.nvim_buf_set_lines(0, 0, -1, true, lines)
    vim.bo.undolevels, vim.bo.modifiable = levels, modifiable
  end
  if path ~= self.path then
    vim.treesitter.stop()
    vim.bo.filetype = vim.filetype.match({ filename = path, buf = 0 }) or ""
    vim.cmd("diffthis | setlocal number signcolumn=yes:1 foldcolumn=0 conceallevel=0 winfixbuf")
  end
  vim.cmd.diffupdate()
  -- A rejected hunk is the same on both sides, so diff mode would fold it away with its reason.
  for _, span in ipairs(self.sides[which].spans) do
    vim.cmd(("silent! %dfoldopen"):format(span[1]))
  end
end

--- Draws the shown file again, and leaves the cursor where it is.
function View:draw()
  local file = self.files[self.shown]
  local look = self.look(file)
  self.sides = look.sides
  for which, side in ipairs(look.sides) do
    local win, buf = self.windows[which], self.buffers[which]
    vim.api.nvim_win_call(win, function()
      self:draw_side(which, file.path)
    end)
    vim.wo[win][0].winbar = panel.bar(look.bars[which]) .. "%<"
    vim.api.nvim_buf_clear_namespace(buf, namespace, 0, -1)
    for index, span in ipairs(side.spans) do
      local sign, label, group = unpack(look.marks[index])
      vim.api.nvim_buf_set_extmark(buf, namespace, math.max(math.min(span[1], #side.lines), 1) - 1, 0, {
        sign_text = sign,
        sign_hl_group = "Hermesd" .. group,
        virt_text = which == 2 and { { label ~= "" and "  ◂ " .. label or "", "Hermesd" .. group } } or nil,
      })
    end
  end
  self.path = file.path
  local notes = self.windows[3]
  panel.draw(self.buffers[3], 0, look.notes)
  vim.wo[notes][0].winbar = panel.bar(look.title)
  local height = vim.api.nvim_win_text_height(notes, {}).all + 1
  vim.api.nvim_win_set_height(notes, math.min(height, math.floor(vim.o.lines * 0.4)))
end

--- Shows a file, with the cursor on one of its hunks.
---@param number integer
---@param index integer
function View:show(number, index)
  self.shown = number
  self:draw()
  if self:has_cursor() then
    vim.api.nvim_set_current_win(self.windows[2])
  end
  vim.api.nvim_win_call(self.windows[2], function()
    vim.fn.cursor(self.sides[2].spans[index][1], 1)
    vim.cmd("normal! zv")
  end)
end

---@return integer index The shown file's hunk that is nearest to the cursor.
function View:nearest()
  local which = vim.api.nvim_get_current_win() == self.windows[1] and 1 or 2
  return hunks.nearest(self.sides[which], vim.fn.line(".", self.windows[which]))
end

--- Moves through the hunks of all files, in a ring.
---@param step 1|-1
---@param wanted? fun(hunk: hermesd.Hunk): boolean
function View:advance(step, wanted)
  local files, first, start = self.files, self.shown, self:nearest()
  local number, index = first, start
  repeat
    index = index + step
    if not files[number].hunks[index] then
      number = (number + step - 1) % #files + 1
      index = step == 1 and 1 or #files[number].hunks
    end
  until not wanted or wanted(files[number].hunks[index]) or number == first and index == start
  self:show(number, index)
end

--- Maps the keys in all three windows, with those that move and close.
---@param keys table<string, [string, function|string]>
---@return table<string, [string, function|string]> keys All of them.
function View:map(keys)
  keys = vim.tbl_extend("error", keys, {
    ["<Tab>"] = panel.key("Next hunk", self.advance, self, 1),
    ["<S-Tab>"] = panel.key("Previous hunk", self.advance, self, -1),
    q = panel.key("Close", self.close, self),
  })
  for _, buf in ipairs(self.buffers) do
    panel.map(buf, keys)
  end
  return keys
end

--- Opens the windows, which stay empty until `show` is called.
---@param names string[] Those of the three buffers.
---@param files hermesd.File[]
---@param look fun(file: hermesd.File): hermesd.Look
---@return hermesd.DiffView
function M.open(names, files, look)
  local buffers = vim.tbl_map(panel.buffer, names)
  ---@type table
  local self = setmetatable({ files = files, look = look, buffers = buffers, origin = vim.fn.win_getid() }, View)
  vim.cmd("tab sbuffer " .. buffers[1])
  self.windows = {
    vim.api.nvim_get_current_win(),
    vim.api.nvim_open_win(buffers[2], false, { split = "right" }),
    vim.api.nvim_open_win(buffers[3], false, { split = "below", win = -1 }),
  }
  panel.plain(self.windows[3])
  for _, buf in ipairs(buffers) do
    vim.bo[buf].bufhidden, vim.bo[buf].modifiable = "wipe", false
    vim.api.nvim_create_autocmd("BufWipeout", {
      buffer = buf,
      callback = vim.schedule_wrap(function()
        self:close()
      end),
    })
  end
  return self
end

return M
